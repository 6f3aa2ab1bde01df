"""The activations of one micro-batch, counted tensor by tensor as transformers' layers save them."""

from __future__ import annotations

from typing import NamedTuple

from rltui_engine.compute.limits import KEYS_PER_BUDGET_TOKEN, QUERY_BLOCK
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.machine.units import DTYPE_BYTES
from rltui_engine.models.shape import ModelShape

_READ_FIRST_NORM = {"q_proj", "k_proj", "v_proj", "qkv_proj", "fc1"}
_READ_SECOND_NORM = {"gate_proj", "up_proj", "gate_up_proj"}
_READ_MLP_PRODUCT = {"down_proj", "fc2"}


class Activations(NamedTuple):
    """In bytes."""

    kept: int  # from the forward pass until the backward pass
    working: int  # on top of that, within one layer's backward pass


def activations(config: ResolvedConfig, shape: ModelShape, tokens: int, most_keys: int) -> Activations:
    compute, model, family = DTYPE_BYTES[config.model.dtype], config.model, shape.family
    # A linear module saves its input only if it, or its adapter, is trained.
    trained = set(shape.adapted(model.lora_targets) if model.lora_rank else shape.linears)
    keeps_product = bool(trained & _READ_MLP_PRODUCT)
    # A gated MLP saves gate, activation and up; Phi's GELU is written out in four steps.
    mlp = compute * shape.intermediate * ((3 if family.gated_mlp else 4) + keeps_product)
    norm_outputs = (
        compute * shape.hidden * sum(bool(trained & each) for each in (_READ_FIRST_NORM, _READ_SECOND_NORM))
    )
    adapters = compute * model.lora_rank * len(trained)
    normed = family.norms_per_layer * shape.hidden + family.head_norms * (shape.query_width + shape.kv_width)
    per_token = (
        mlp + norm_outputs + adapters + normed * _per_normed_value(config, shape) + _queries(config, shape)
    )
    keys = min(KEYS_PER_BUDGET_TOKEN * tokens, most_keys)
    saved = tokens * per_token + keys * 2 * shape.kv_width * compute

    stream = tokens * shape.hidden * compute
    at_head = tokens * shape.hidden * _per_normed_value(config, shape) + stream
    working = tokens * shape.intermediate * compute * (3 - keeps_product) + _scores(config, shape)
    if config.train.gradient_checkpointing:
        return Activations(shape.layers * stream + at_head, max(0, saved + working - at_head))
    return Activations(shape.layers * saved + at_head, max(0, working + stream - at_head))


def _per_normed_value(config: ResolvedConfig, shape: ModelShape) -> int:
    """RMSNorm saves its input in float32 and, for its weight's gradient, the normalised value."""
    compute = DTYPE_BYTES[config.model.dtype]
    if shape.family.norm == "layer":
        return compute
    normalised = 4 if shape.family.norm == "rms_in_float32" else compute
    return 4 + (0 if config.model.lora_rank else normalised)


def _queries(config: ResolvedConfig, shape: ModelShape) -> int:
    """Queries and attention's output, which is copied once more unless one kernel writes it in order."""
    is_one_kernel = config.cluster.device == "cuda" and config.model.dtype == "bfloat16"
    copies = 2 if is_one_kernel and not (shape.family.soft_caps or shape.family.partial_rope) else 3
    return copies * shape.query_width * DTYPE_BYTES[config.model.dtype]


def _scores(config: ResolvedConfig, shape: ModelShape) -> int:
    """To cap attention's scores, those of a block of queries are held, in four float32 steps."""
    rows = min(QUERY_BLOCK, max(config.data.max_prompt_tokens, config.rollout.max_response_tokens))
    return 16 * shape.heads * rows * config.training_sequence if shape.family.soft_caps else 0
