"""The sizes of the teacher and the reward models, which the plan counts beside the policy's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rltui_engine.config.schema import Config, ResolvedConfig
from rltui_engine.config.side_model import SideModel, reward_models_of, teacher_of
from rltui_engine.machine.units import DTYPE_BYTES
from rltui_engine.models.shape import Bulk, ModelShape, read_rough_bulk, read_shape
from rltui_engine.planning.sampler_memory import prefill_elements

SideConfigs = Mapping[str, Mapping[str, Any]]  # each config.json, by the model's name


def shape_of_run(config: Config, model: Mapping[str, Any], others: SideConfigs) -> ModelShape | None:
    def bulk(side: SideModel | None, with_head: bool) -> Bulk | None:
        return read_bulk(others.get(side.name or "", {}), with_head) if side else None

    shape = read_shape(model)
    reward_models = tuple(filter(None, (bulk(each, with_head=False) for each in reward_models_of(config))))
    return shape and replace(
        shape, teacher=bulk(teacher_of(config), with_head=True), reward_models=reward_models
    )


def read_bulk(config_json: Mapping[str, Any], with_head: bool) -> Bulk | None:
    if not (shape := read_shape(config_json)):
        return read_rough_bulk(config_json)
    head = 0 if with_head or shape.tied else shape.embedding_parameters
    per_token = max(prefill_elements(layer, 1) for layer in shape.kinds)
    return Bulk(shape.parameters - head, shape.root_parameters - head, shape.layer_parameters, per_token)


def waiting_bytes(config: ResolvedConfig, shape: ModelShape) -> int:
    """Each worker that samples has a whole copy of every reward model in host RAM."""
    return DTYPE_BYTES[config.model.dtype] * sum(each.parameters for each in shape.reward_models)


def scoring_bytes(config: ResolvedConfig, shape: ModelShape) -> int:
    """What the largest reward model adds to a device while it scores, beside the sampler."""
    tokens, is_moved = config.train.micro_batch_tokens, config.cluster.device == "cuda"
    sizes = (each.parameters * is_moved + tokens * each.per_token for each in shape.reward_models)
    return DTYPE_BYTES[config.model.dtype] * max(sizes, default=0)
