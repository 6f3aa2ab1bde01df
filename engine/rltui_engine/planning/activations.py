"""The activations of one micro-batch, counted tensor by tensor as transformers' layers save them."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from rltui_engine.compute.limits import KEYS_PER_BUDGET_TOKEN, QUERY_BLOCK
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.machine.units import DTYPE_BYTES
from rltui_engine.models.layer import Attention, DeltaNet, Layer
from rltui_engine.models.shape import ModelShape

DELTA_NET_CHUNK = 64  # tokens

_READ_FIRST_NORM = {"q_proj", "k_proj", "v_proj", "qkv_proj", "fc1", "in_proj_qkv", "in_proj_z"}
_READ_SECOND_NORM = {"gate_proj", "up_proj", "gate_up_proj"}
_READ_MLP_PRODUCT = {"down_proj", "fc2"}


class Activations(NamedTuple):
    """In bytes."""

    kept: int  # from the forward pass until the backward pass
    working: int  # on top of that, within one layer's backward pass


def activations(config: ResolvedConfig, shape: ModelShape, tokens: int, most_keys: int) -> Activations:
    compute, normed = DTYPE_BYTES[config.model.dtype], _per_normed_value(config, shape)
    keys = min(KEYS_PER_BUDGET_TOKEN * tokens, most_keys)
    layers = {layer: _of_layer(config, shape, layer, tokens, keys) for layer in shape.kinds}
    stream = tokens * shape.hidden * compute
    at_head = tokens * shape.hidden * normed + stream
    outside = at_head + tokens * shape.per_layer_width * (normed + compute)
    redone = checkpointed_layers(config, shape)
    whole = Counter(shape.stack[redone:]) if redone else shape.kinds
    saved = sum(layers[layer].kept * count for layer, count in whole.items())
    working = [layers[layer].working + stream for layer in whole]
    if redone:  # by then, the layers that were saved whole have been freed
        working += [sum(each) - saved for each in layers.values()]
    return Activations(saved + redone * stream + outside, max(0, max(working) - at_head))


def checkpointed_layers(config: ResolvedConfig, shape: ModelShape) -> int:
    return max(0, shape.layers - config.train.keep_layers) if config.train.gradient_checkpointing else 0


def _of_layer(config: ResolvedConfig, shape: ModelShape, layer: Layer, tokens: int, keys: int) -> Activations:
    compute, model, normed = DTYPE_BYTES[config.model.dtype], config.model, _per_normed_value(config, shape)
    # A linear module saves its input only if it, or its adapter, is trained.
    trained = {name.rpartition(".")[2] for name in layer.linears}
    if model.lora_rank:
        trained.intersection_update(shape.adapted(model.lora_targets))
    keeps_product = bool(trained & _READ_MLP_PRODUCT)
    # A gated MLP saves gate, activation and up; Phi's GELU is written out in four steps.
    mlp = layer.intermediate * ((3 if layer.family.gated_mlp else 4) + keeps_product) + 3 * layer.own_input
    norm_outputs = layer.hidden * sum(bool(trained & each) for each in (_READ_FIRST_NORM, _READ_SECOND_NORM))
    rest = compute * (mlp + norm_outputs + model.lora_rank * len(trained))
    rest += len(layer.norms) * layer.hidden * normed
    experts = _of_experts(config, layer, tokens)
    after_mixer = Activations(
        tokens * rest + experts.kept,
        max(tokens * layer.intermediate * compute * (3 - keeps_product), experts.working),
    )
    if isinstance(layer.mixer, DeltaNet):
        mixer = _of_delta_net(config, layer.mixer, tokens, keys)
    else:
        mixer = _of_attention(config, shape, layer.mixer, tokens, keys)
    return Activations(mixer.kept + after_mixer.kept, mixer.working + after_mixer.working)


def _of_experts(config: ResolvedConfig, layer: Layer, tokens: int) -> Activations:
    """Each token is copied once for each of its experts, so the sizes don't depend on the routing."""
    compute, is_trained = DTYPE_BYTES[config.model.dtype], not config.model.lora_rank
    total, per_token, inner = layer.experts
    # gpt-oss clamps, scales and shifts between its products, and saves each step.
    steps = 7 if layer.family.experts == "biased" else 3
    copy = inner * (steps + is_trained) + layer.hidden * (1 + is_trained)
    working = max(3 * layer.hidden, 3 * inner - layer.hidden)
    return Activations(
        tokens * (per_token * copy * compute + 4 * total), tokens * per_token * working * compute
    )


def _of_delta_net(config: ResolvedConfig, net: DeltaNet, tokens: int, keys: int) -> Activations:
    """As transformers' torch code computes it. The fast kernels save less."""
    compute = DTYPE_BYTES[config.model.dtype]
    # Each response's last chunk is padded, by half on average.
    responses = keys // config.data.max_prompt_tokens
    padded = tokens + min(responses * DELTA_NET_CHUNK // 2, tokens)
    # In float32, for each head: steps of queries, keys and values, the chunk's state, and five squares.
    state = net.key_dim * net.value_dim // DELTA_NET_CHUNK
    rule = 4 * net.value_heads * (8 * net.key_dim + 3 * net.value_dim + state + 5 * DELTA_NET_CHUNK)
    convolution, gated_norm = 2 * compute * net.convolved_width, (12 + 3 * compute) * net.value_width
    return Activations(padded * rule + tokens * (convolution + gated_norm), 0)


def _of_attention(
    config: ResolvedConfig, shape: ModelShape, attention: Attention, tokens: int, keys: int
) -> Activations:
    compute, family = DTYPE_BYTES[config.model.dtype], shape.family
    # Queries and attention's output, which is copied once more unless one kernel writes it in order.
    is_one_kernel = config.cluster.device == "cuda" and config.model.dtype == "bfloat16"
    needs_scores = "scores" in family.soft_caps or family.sinks
    copies = 2 if is_one_kernel and not (needs_scores or family.partial_rope) else 3
    per_token = (copies + 2 * family.gated_attention) * attention.query_width * compute
    if family.head_norms:
        per_token += (attention.query_width + attention.kv_width) * _per_normed_value(config, shape)
    # For a cap or a sink, the scores of a block of queries are held, in four float32 steps.
    rows = min(QUERY_BLOCK, max(config.data.max_prompt_tokens, config.rollout.max_response_tokens))
    scores = 16 * attention.heads * rows * config.training_sequence if needs_scores else 0
    return Activations(tokens * per_token + keys * 2 * attention.kv_width * compute, scores)


def _per_normed_value(config: ResolvedConfig, shape: ModelShape) -> int:
    """RMSNorm saves its input in float32 and, for its weight's gradient, the normalised value."""
    compute = DTYPE_BYTES[config.model.dtype]
    if shape.family.norm == "layer":
        return compute
    normalised = 4 if shape.family.norm == "rms_in_float32" else compute
    return 4 + (0 if config.model.lora_rank else normalised)
