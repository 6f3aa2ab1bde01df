"""What the trainer allocates on one worker, in bytes. benchmarks/memory_plan.py holds it to the real one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rltui_engine.algorithms.registry import has_critic, has_reference
from rltui_engine.compute.limits import LOGIT_CHUNK_ELEMENTS
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.machine.units import DTYPE_BYTES, ceil_div
from rltui_engine.models.shape import ModelShape
from rltui_engine.planning.activations import activations

Parts = dict[str, int]

BYTES_PER_LOGIT = 14
BYTES_PER_CAPPED_LOGIT = 22


class ParameterCounts(NamedTuple):
    trained: int
    frozen: int


def policy_network(config: ResolvedConfig, shape: ModelShape) -> ParameterCounts:
    model = config.model
    if model.lora_rank:
        return ParameterCounts(
            shape.adapter_parameters(model.lora_rank, model.lora_targets), shape.parameters
        )
    return ParameterCounts(shape.parameters, 0)


def critic_network(config: ResolvedConfig, shape: ModelShape) -> ParameterCounts:
    if not has_critic(config):
        return ParameterCounts(0, 0)
    trained, frozen = policy_network(config, shape)
    head = 0 if shape.tied else shape.embedding_parameters
    return ParameterCounts(trained, frozen - head) if frozen else ParameterCounts(trained - head, 0)


def resident_state(config: ResolvedConfig, shape: ModelShape) -> Parts:
    """The shards that stay between updates."""
    compute, shards = DTYPE_BYTES[config.model.dtype], config.train.shard_size
    policy, critic = policy_network(config, shape), critic_network(config, shape)
    return {
        "weights": (4 * policy.trained + compute * policy.frozen) // shards,
        "optimizer": 8 * policy.trained // shards,
        "reference": compute * shape.parameters * has_reference(config) // shards,
        "teacher": compute * shape.teacher.parameters // shards if shape.teacher else 0,
        "critic": (12 * critic.trained + compute * critic.frozen) // shards,
    }


def gradient_bytes(config: ResolvedConfig, shape: ModelShape) -> int:
    return 4 * policy_network(config, shape).trained // config.train.shard_size


def checkpoint_bytes(config: ResolvedConfig, shape: ModelShape) -> int:
    return 12 * (policy_network(config, shape).trained + critic_network(config, shape).trained)


def tokens_per_update(config: ResolvedConfig) -> int:
    """The most that one update can give one trainer."""
    prompts = ceil_div(config.train.prompts_per_step, config.train.updates_per_step)
    responses = ceil_div(prompts * config.rollout.group_size, config.trainers)
    return responses * config.training_sequence


def training_peak(config: ResolvedConfig, shape: ModelShape) -> Parts:
    """The parts at the fullest moment of an update of several micro-batches."""
    is_offloaded = config.train.offload == "always"
    state = {} if is_offloaded else resident_state(config, shape)
    moments = _moments(config, shape, accumulated=0 if is_offloaded else gradient_bytes(config, shape))
    moment = max(moments, key=lambda parts: sum(parts.values()))
    return {name: state.get(name, 0) + moment.get(name, 0) for name in state | moment}


def _moments(config: ResolvedConfig, shape: ModelShape, accumulated: int) -> Iterator[Parts]:
    """What is held beside the resident state, at each moment that can be the fullest."""
    compute, shards = DTYPE_BYTES[config.model.dtype], config.train.shard_size
    most = tokens_per_update(config)
    tokens = min(config.train.micro_batch_tokens, most)
    held = activations(config, shape, tokens, most)
    root, layer = compute * shape.root_parameters, compute * shape.layer_parameters
    in_transit = shards > 1  # an all-gather's buffer is as large again as what it gathers
    per_logit = BYTES_PER_CAPPED_LOGIT if "logits" in shape.family.soft_caps else BYTES_PER_LOGIT
    logits = per_logit * min(LOGIT_CHUNK_ELEMENTS[config.cluster.device], tokens * shape.vocabulary)
    # Counts of the parameters that get a gradient. Adapters' are too few to matter here.
    head, whole_root, one_layer = (
        0 if config.model.lora_rank else count
        for count in (shape.embedding_parameters, shape.root_parameters, shape.layer_parameters)
    )

    # Before the update: a forward pass of each network, whose roots all stay gathered.
    networks = 1 + has_reference(config) + has_critic(config)
    yield {
        "weights": networks * root + layer * (1 + in_transit),
        "activations": held.working,
        "logits": logits,
    }
    if teacher := shape.teacher:
        yield {
            "weights": (networks - 1) * root,
            "teacher": compute * (teacher.root + teacher.layer) * (1 + in_transit),
            "activations": compute * tokens * teacher.per_token,
            "logits": logits,
        }
    # The forward pass starts.
    yield {"weights": (root + layer) * (1 + in_transit) + (networks - 1) * root, "gradients": accumulated}
    # The head's backward pass sums its gradient in float32, a chunk of logits at a time, and then casts it.
    at_head = {"weights": root + layer * in_transit, "activations": held.kept}
    kept_logits = compute * tokens * shape.vocabulary * config.train.keep_logits
    yield at_head | {"gradients": accumulated + 4 * head, "logits": logits + kept_logits}
    yield at_head | {"gradients": accumulated + (4 + compute * (compute < 4)) * head}
    # A layer's backward pass, while the next is gathered and the last one's gradient is reduced.
    yield {
        "weights": root + layer * (1 + in_transit),
        "gradients": accumulated + compute * (head + one_layer // 3) + 4 * one_layer,
        "activations": held.kept + held.working,
    }
    # Experts' gradients are whole before half of that layer's tensors are freed.
    experts = 0 if config.model.lora_rank else shape.expert_parameters
    yield {
        "weights": root + layer * (1 + in_transit),
        "gradients": accumulated + compute * (head + experts) + 4 * one_layer,
        "activations": held.kept + held.working // 2,
    }
    # The embeddings' gradient arrives; if they are tied, it is added to the head's.
    yield {"weights": root, "gradients": accumulated + (2 + shape.tied) * compute * head + 4 * one_layer}
    # The root's gradient is copied to float32, and reduced into a new shard.
    beside = max(compute * whole_root, compute * head + 4 * whole_root // shards)
    yield {"gradients": accumulated + 4 * whole_root + beside}
