"""Ranks layouts by speed. The figures are rough ratios of a data-centre GPU, and are never shown.

The unit is the time in which the GPU reads one byte of its own memory.
"""

from __future__ import annotations

from rltui_engine.config.schema import Purpose, ResolvedConfig
from rltui_engine.models.shape import ModelShape
from rltui_engine.planning import sampler_memory as sampler
from rltui_engine.planning import trainer_memory as trainer

FLOP = 1 / 150
HOST_BYTE = 100  # over PCIe
PEER_BYTE = 10  # to a GPU of the same node
NETWORK_BYTE = 40
LAYER_LAUNCH = 1e8  # one layer's kernels for one decoded token, however small the layer
LAYER_EXCHANGE = 1e8  # and its two all-reduces under tensor parallel
SAMPLED_TOKEN = 3e7  # scheduling and choosing it, which tensor-parallel peers all repeat
TYPICAL_FILL = 0.5  # sequences are shorter than their limit


def training_time(config: ResolvedConfig, shape: ModelShape, per_node: int) -> float:
    train = config.train
    tokens = trainer.tokens_per_update(config)
    shards = train.shard_size
    compute = TYPICAL_FILL * tokens * (8 if train.gradient_checkpointing else 6) * FLOP
    compute *= shape.active_parameters / shape.parameters
    link = NETWORK_BYTE if shards > per_node else PEER_BYTE if config.trainers != 1 else 1
    traffic = 4 * link + (12 * HOST_BYTE / shards if train.offload == "always" else 0)
    micro_batches = max(1, TYPICAL_FILL * tokens / train.micro_batch_tokens)
    return (compute + micro_batches * traffic) * shape.parameters * train.updates_per_step * train.passes


def sampling_time(config: ResolvedConfig, shape: ModelShape, cache_bytes: int, purpose: Purpose) -> float:
    width = sampler.tensor_parallel(config)
    samplers = max(1, config.samplers / width)
    sequences = config.train.prompts_per_step * config.rollout.group_size if purpose == "train" else 10_000
    fitting = cache_bytes / sampler.cache_bytes_for(config, shape, 1, purpose) / TYPICAL_FILL
    rounds = max(1, sequences / samplers / min(fitting, sampler.MOST_SEQUENCES[config.cluster.device]))
    per_token = sampler.sampler_weight_bytes(config, shape) + shape.layers * LAYER_LAUNCH
    per_token += shape.layers * LAYER_EXCHANGE * (width > 1)
    tokens = TYPICAL_FILL * sampler.response_tokens(config, purpose)
    exchange = shape.layers * 8 * shape.hidden * PEER_BYTE * (width > 1)
    return tokens * (rounds * per_token + sequences / samplers * (SAMPLED_TOKEN + exchange))


def offloading_time(config: ResolvedConfig, shape: ModelShape, purpose: Purpose) -> float:
    if config.train.offload == "none" or purpose == "generate":  # which loads the weights only once
        return 0
    return 2 * sum(trainer.resident_state(config, shape).values()) * HOST_BYTE
