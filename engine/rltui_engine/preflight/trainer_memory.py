"""What the trainer allocates on one worker, in bytes. benchmarks/memory_plan.py holds it to the real one."""

from __future__ import annotations

from typing import NamedTuple, cast

from rltui_engine.config.schema import Config
from rltui_engine.preflight.model_shape import ModelShape
from rltui_engine.preflight.units import DTYPE_BYTES, ceil_div

Parts = dict[str, int]

LOGIT_CHUNK_ELEMENTS = {"cuda": 2**26, "cpu": 2**23}
BYTES_PER_LOGIT = 16


class Network(NamedTuple):
    """Counts of parameters."""

    trained: int
    frozen: int


def policy_network(config: Config, shape: ModelShape) -> Network:
    model = config.model
    if model.lora_rank:
        return Network(shape.adapter_parameters(model.lora_rank, model.lora_targets), shape.parameters)
    return Network(shape.parameters, 0)


def critic_network(config: Config, shape: ModelShape) -> Network:
    if config.algorithm.advantage != "gae":
        return Network(0, 0)
    trained, frozen = policy_network(config, shape)
    head = 0 if shape.tied else shape.embedding_parameters
    return Network(trained, frozen - head) if frozen else Network(trained - head, 0)


def has_reference(config: Config) -> bool:
    """With LoRA the base model serves as one."""
    return config.algorithm.kl_coef > 0 and not config.model.lora_rank


def resident_state(config: Config, shape: ModelShape) -> Parts:
    """The shards that stay between updates."""
    compute, shards = DTYPE_BYTES[config.model.dtype], cast(int, config.train.shard_size)
    policy, critic = policy_network(config, shape), critic_network(config, shape)
    return {
        "weights": (4 * policy.trained + compute * policy.frozen) // shards,
        "optimizer": 8 * policy.trained // shards,
        "reference": compute * shape.parameters * has_reference(config) // shards,
        "critic": (12 * critic.trained + compute * critic.frozen) // shards,
    }


def gradient_bytes(config: Config, shape: ModelShape) -> int:
    return 4 * policy_network(config, shape).trained // cast(int, config.train.shard_size)


def checkpoint_bytes(config: Config, shape: ModelShape) -> int:
    return 12 * (policy_network(config, shape).trained + critic_network(config, shape).trained)


def tokens_per_update(config: Config) -> int:
    """The most that one update can give one worker."""
    prompts = ceil_div(config.train.prompts_per_step, config.train.updates_per_step)
    responses = ceil_div(prompts * config.rollout.group_size, cast(int, config.cluster.workers))
    return responses * (config.data.max_prompt_tokens + config.rollout.max_response_tokens)


def training_peak(config: Config, shape: ModelShape) -> Parts:
    """The parts at the fullest moment of an update of several micro-batches."""
    state = resident_state(config, shape) | {"gradients": gradient_bytes(config, shape)}
    if config.train.offload == "always":
        state = dict.fromkeys(state, 0)
    moment = max(_moments(config, shape), key=lambda parts: sum(parts.values()))
    return {name: state.get(name, 0) + moment.get(name, 0) for name in state | moment}


def _moments(config: Config, shape: ModelShape) -> list[Parts]:
    compute, full = DTYPE_BYTES[config.model.dtype], not config.model.lora_rank
    tokens = min(cast(int, config.train.micro_batch_tokens), tokens_per_update(config))
    saved = tokens * _saved_per_token(config, shape)
    kept = tokens * shape.hidden * compute if config.train.gradient_checkpointing else saved
    working = tokens * 3 * shape.intermediate * compute + (
        saved if config.train.gradient_checkpointing else 0
    )
    root, layer, head = shape.root_parameters, shape.layer_parameters, shape.embedding_parameters
    logits = BYTES_PER_LOGIT * min(LOGIT_CHUNK_ELEMENTS[config.cluster.device], tokens * shape.vocabulary)
    activations = shape.layers * kept + tokens * shape.hidden * (4 + 4 * compute)
    return [
        {
            "weights": compute * (root + layer),
            "gradients": (4 + compute) * head * full,
            "activations": activations,
            "logits": logits,
        },
        {
            "weights": compute * (root + 2 * layer),
            "gradients": (compute * head + (4 + compute) * layer) * full,
            "activations": activations + working,
        },
        {"gradients": (4 + compute) * root * full + 4 * root * full // cast(int, config.train.shard_size)},
    ]


def _saved_per_token(config: Config, shape: ModelShape) -> int:
    """What one layer keeps of one token for its backward pass."""
    compute, full = DTYPE_BYTES[config.model.dtype], not config.model.lora_rank
    norms = shape.norms_per_layer * shape.hidden * (4 + compute * (1 + full))
    norms += shape.has_head_norms * (shape.query_width + shape.kv_width) * (4 + compute * full)
    return norms + compute * (2 * shape.query_width + 2 * shape.kv_width + 4 * shape.intermediate)
