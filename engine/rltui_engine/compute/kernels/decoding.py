"""Makes a sampler's model use decoding.c. Its weights must be contiguous."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rltui_engine.compute.attention import LayerOptions
from rltui_engine.compute.kernels.library import addresses, can_compute, library
from rltui_engine.compute.products import product

MOST_ROWS = 128  # with many more, torch's libraries are the faster
# Of any other layer, the linear modules alone use the kernels.
WHOLE_LAYERS = "LlamaDecoderLayer", "Qwen2DecoderLayer", "Qwen3DecoderLayer"


def use_kernels(model: nn.Module) -> None:
    """For a packed family's model on a CPU, which needs no gradients. Its weights may come later."""
    layer: Any
    for layer in model.modules():
        if type(layer) is nn.Linear and can_compute(layer.weight.dtype, layer.in_features):
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]
        elif type(layer).__name__ in WHOLE_LAYERS and _is_plain(layer):
            layer.forward = partial(_whole_layer, layer)


def attend_to_cache(
    query: Tensor, key: Tensor, value: Tensor, cached: Tensor, rows: Tensor, scale: float
) -> Tensor:
    """A token of each row in the first slots of a layer's cache. `rows` has decoding.c's `Row` for each."""
    query, key, value = (each.transpose(1, 2).contiguous() for each in (query, key, value))
    (_, count, query_heads, _), (_, _, heads, width, size) = query.shape, cached.shape
    output, scratch = torch.empty_like(query), query.new_empty(count, query_heads, width)
    pointers = addresses(output, query, key, value, *cached, scratch, rows)
    library().attend_to_cache(*pointers, count, heads, query_heads // heads, width, size, scale)
    return output


def _is_plain(layer: Any) -> bool:
    attention, down = layer.self_attn, layer.mlp.down_proj
    has_more_biases = attention.o_proj.bias is not None or down.bias is not None
    is_gated_as_usual = attention.config.hidden_act == "silu"
    sizes = attention.head_dim, down.in_features, down.out_features
    return is_gated_as_usual and not has_more_biases and can_compute(down.weight.dtype, *sizes)


def _linear(layer: nn.Linear, rows: Tensor) -> Tensor:
    weight, bias = layer.weight, layer.bias
    columns, size = weight.shape
    count = rows.numel() // size
    if not 0 < count <= MOST_ROWS or (rows.dtype, rows.shape[-1]) != (weight.dtype, size):
        return product(rows, weight, bias)
    rows, output = rows.contiguous(), rows.new_empty(*rows.shape[:-1], columns)
    library().linear(*addresses(output, rows, weight), count, columns, size)
    return output if bias is None else output.add_(bias)


def _whole_layer(layer: Any, hidden: Tensor, **inputs: Any) -> Tensor:
    """With few rows, the layer's dozens of small torch operations would take an eighth of its time."""
    attention, mlp, norm, (_, count, size) = layer.self_attn, layer.mlp, layer.input_layernorm, hidden.shape
    cosines, sines = (each.contiguous() for each in inputs["position_embeddings"])
    head_size, inner, epsilon = attention.head_dim, mlp.intermediate_size, norm.variance_epsilon
    if count > MOST_ROWS or cosines.shape != (1, count, head_size):
        return type(layer).forward(layer, hidden, **inputs)
    hidden, scratch = hidden.contiguous(), hidden.new_empty(count, size + 2 * inner)

    def project(linear: nn.Linear, head_norm: Any, *angles: Tensor | None) -> Tensor:
        heads = linear.out_features // head_size
        output = hidden.new_empty(1, count, heads, head_size)
        weights = norm.weight, linear.weight, linear.bias, head_norm and head_norm.weight
        pointers = addresses(output, hidden, *weights, *angles, scratch)
        library().project(*pointers, count, size, heads, head_size, epsilon)
        return output.transpose(1, 2)

    attended = inputs["attend"](
        project(attention.q_proj, getattr(attention, "q_norm", None), cosines, sines),
        project(attention.k_proj, getattr(attention, "k_norm", None), cosines, sines),
        project(attention.v_proj, None, None, None),
        LayerOptions(
            attention.layer_idx, attention.scaling, getattr(attention, "sliding_window", None), None
        ),
    ).contiguous()
    after = attention.o_proj, layer.post_attention_layernorm, mlp.gate_proj, mlp.up_proj, mlp.down_proj
    output = torch.empty_like(hidden)
    pointers = addresses(output, hidden, attended, *(each.weight for each in after), scratch)
    library().finish_layer(*pointers, count, size, attended.numel() // count, inner, epsilon)
    return output
