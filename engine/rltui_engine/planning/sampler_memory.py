"""What one worker's sampler holds. A run takes its limits from here too, so that it agrees with the plan."""

from __future__ import annotations

from dataclasses import dataclass

from rltui_engine.compute.limits import LOGIT_CHUNK_ELEMENTS
from rltui_engine.config.schema import Config, Purpose, ResolvedConfig
from rltui_engine.machine.units import DTYPE_BYTES, GIB, ceil_div
from rltui_engine.models.layer import Attention, DeltaNet, Layer
from rltui_engine.models.shape import ModelShape

# vLLM hands out its cache in blocks of tokens, and keeps one block empty.
BLOCK_TOKENS = {"cuda": 16, "cpu": 128}
SPARE_BLOCKS = 2
BLOCKS_PER_STATE = 2  # of a recurrent layer: the running one, and the one for the prefix cache
# More sequences than this at once make sampling no faster.
MOST_SEQUENCES = {"cuda": 1024, "cpu": 64}
MOST_LOGITS = LOGIT_CHUNK_ELEMENTS["cuda"]  # in one batch of the transformers sampler, on any device
# For an unknown architecture: keys and values per token of a 7B model without grouped heads.
ASSUMED_ELEMENTS_PER_TOKEN = 2**18


def response_tokens(config: ResolvedConfig, purpose: Purpose = "train") -> int:
    if purpose == "generate":
        return config.eval.max_response_tokens or config.rollout.max_response_tokens
    return config.longest_response


def sequence_tokens(config: ResolvedConfig, purpose: Purpose = "train") -> int:
    """The longest sequence that the sampler can meet."""
    return config.data.max_prompt_tokens + response_tokens(config, purpose)


def tensor_parallel(config: ResolvedConfig) -> int:
    return config.rollout.tensor_parallel if config.rollout.backend == "vllm" else 1


def sampler_weight_bytes(config: ResolvedConfig, shape: ModelShape) -> int:
    return shape.parameters * DTYPE_BYTES[config.model.dtype] // tensor_parallel(config)


def prompts_in_flight(config: Config) -> int:
    """Those of the step that is due, and of each that generation may run ahead."""
    steps = config.rollout.max_staleness + 1
    return config.train.prompts_per_step * min(steps, config.train.steps or steps)


def sequences_at_once(config: ResolvedConfig, purpose: Purpose = "train") -> int:
    """The most sequences that one sampler has use for."""
    samplers = max(1, config.samplers // tensor_parallel(config))
    most = MOST_SEQUENCES[config.cluster.device]
    in_eval = ceil_div(config.eval.max_prompts or most * samplers, samplers) * config.eval.samples
    if purpose == "generate":
        return min(in_eval, most)
    in_training = ceil_div(prompts_in_flight(config), samplers) * config.rollout.group_size
    # An eval is rare, so it gets no more than a quarter of the limit for itself.
    return min(max(in_training, min(in_eval, most // 4) if config.data.eval else 1), most)


def cache_bytes_for(
    config: ResolvedConfig, shape: ModelShape | None, sequences: int, purpose: Purpose = "train"
) -> int:
    tokens, per_token = sequence_tokens(config, purpose), _token_bytes(config, shape)
    net = shape.delta_net if shape else None
    states = shape.layers - len(per_token) if shape and net else 0
    if config.rollout.backend != "vllm":
        state = net.state_bytes(DTYPE_BYTES[config.model.dtype]) if net else 0
        return sequences * (tokens * sum(per_token) + states * state)
    if shape and shape.family.uneven_layer_kinds:
        tokens += tokens // 4
    block = _block_tokens(config, shape)
    for_keys = (sequences * ceil_div(tokens, block) + SPARE_BLOCKS) * sum(per_token)
    return block * (for_keys + sequences * states * BLOCKS_PER_STATE * max(per_token))


def _token_bytes(config: ResolvedConfig, shape: ModelShape | None) -> list[int]:
    """One token's keys and values, in each layer that keeps any."""
    size, width = DTYPE_BYTES[config.model.dtype], tensor_parallel(config)
    sizes = []
    for layer, count in shape.kinds.items() if shape else ():
        mixer = layer.mixer
        if isinstance(mixer, Attention) and ("k" in mixer.projects or config.rollout.backend != "vllm"):
            sizes += [2 * ceil_div(mixer.kv_heads, width) * mixer.head_dim * size] * count
    return sizes or [ASSUMED_ELEMENTS_PER_TOKEN * size]


def _block_tokens(config: ResolvedConfig, shape: ModelShape | None) -> int:
    """vLLM keeps a recurrent state in a block too, and makes all blocks large enough for one."""
    usual = BLOCK_TOKENS[config.cluster.device]
    if not (shape and shape.delta_net):
        return usual
    state = shape.delta_net.state_bytes(DTYPE_BYTES[config.model.dtype]) // tensor_parallel(config)
    return usual * ceil_div(state, usual * max(_token_bytes(config, shape)))


def kv_cache_bytes(
    config: ResolvedConfig, shape: ModelShape | None, device_bytes: int, purpose: Purpose = "train"
) -> int:
    """What the share leaves after the weights: at least one sequence, and no more than can be used."""
    share = int(config.rollout.memory_fraction * device_bytes)
    room = share - (sampler_weight_bytes(config, shape) if shape else share // 2)
    useful = cache_bytes_for(config, shape, sequences_at_once(config, purpose), purpose)
    return max(cache_bytes_for(config, shape, 1, purpose), min(room, useful))


@dataclass(frozen=True)
class SamplerLimits:
    sequence_tokens: int
    sequences: int  # at once
    cache_bytes: int


def sampler_limits(
    config: ResolvedConfig, shape: ModelShape | None, device_bytes: int, purpose: Purpose
) -> SamplerLimits:
    cache = kv_cache_bytes(config, shape, device_bytes, purpose)
    sequences = sequences_at_once(config, purpose)
    if shape and shape.delta_net and config.rollout.backend == "vllm":
        # vLLM won't start if it may run more sequences than it has blocks for their states.
        least = shape.layers * _block_tokens(config, shape) * max(_token_bytes(config, shape))
        sequences = max(1, min(sequences, cache // least))
    return SamplerLimits(sequence_tokens(config, purpose), sequences, cache)


def working_bytes(
    config: ResolvedConfig, shape: ModelShape, device_bytes: int | None, purpose: Purpose
) -> dict[str, int]:
    """The activations of the largest prefill, and the logits of the largest batch."""
    sequences = sequences_at_once(config, purpose)
    if config.rollout.backend == "vllm":
        sequences = _vllm_limit(config, "max_num_seqs", sequences)
        # As vLLM's default goes.
        is_large = config.cluster.device == "cuda" and (device_bytes or 0) >= 70 * GIB
        tokens = _vllm_limit(config, "max_num_batched_tokens", 16384 if is_large else 8192)
    else:
        sequences = min(sequences, max(1, MOST_LOGITS // shape.vocabulary))
        # A later turn whose cache is gone has the whole episode so far as its prompt.
        longest = (
            sequence_tokens(config, purpose) if config.environment.is_set else config.data.max_prompt_tokens
        )
        tokens = max(config.train.micro_batch_tokens, longest)
    tokens = min(tokens, sequences * sequence_tokens(config, purpose))
    per_token = max(prefill_elements(layer, tensor_parallel(config)) for layer in shape.kinds)
    limits = [(config.rollout.top_p, config.rollout.top_k), (config.eval.top_p or 1, config.eval.top_k or 0)]
    sorts = any(top_p < 1 or top_k > 0 for top_p, top_k in limits)
    return {
        "activations": tokens * per_token * DTYPE_BYTES[config.model.dtype],
        "logits": sequences * shape.vocabulary * (40 if sorts else 18),
    }


def prefill_elements(layer: Layer, width: int) -> int:
    """What one token holds within a layer."""
    split = 3 * (layer.intermediate + layer.experts.per_token * layer.experts.intermediate)
    if isinstance(layer.mixer, DeltaNet):
        split = max(split, 3 * (layer.mixer.convolved_width + layer.mixer.value_width))
    return split // width + (6 + 3 * layer.experts.per_token) * layer.hidden


def token_count_bytes(config: ResolvedConfig, shape: ModelShape, purpose: Purpose) -> int:
    """vLLM's count of each token for each running sequence, which is planned to outlast its sleep."""
    return _vllm_limit(config, "max_num_seqs", sequences_at_once(config, purpose)) * shape.vocabulary * 4


def _vllm_limit(config: ResolvedConfig, name: str, default: int) -> int:
    given = config.rollout.vllm_args.get(name)
    return given if type(given) is int and 0 < given < 2**31 else default
