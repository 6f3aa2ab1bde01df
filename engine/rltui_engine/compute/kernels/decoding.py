"""Makes a sampler's model use decoding.c wherever that suits its tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rltui_engine.compute.kernels.library import library, suits
from rltui_engine.compute.products import product

MOST_ROWS = 128  # with many more, torch's libraries are the faster


def use_kernels(model: nn.Module) -> None:
    """For a model that needs no gradients, of a family whose layers are what their names say."""
    layer: Any
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]
        elif type(layer).__name__.endswith("RMSNorm") and hasattr(layer, "variance_epsilon"):  # Llama's kind
            layer.forward = partial(_rms_norm, layer)


def attend_to_cache(
    query: Tensor, key: Tensor, value: Tensor, cached: Tensor, rows: Tensor, scale: float
) -> Tensor:
    """A token of each row in the first slots of a layer's cache. `rows` has decoding.c's `Row` for each."""
    query, key, value = (each.transpose(1, 2).contiguous() for each in (query, key, value))
    (_, count, query_heads, _), (_, _, heads, width, size) = query.shape, cached.shape
    output, scratch = torch.empty_like(query), query.new_empty(count, query_heads, width)
    pointers = map(Tensor.data_ptr, (output, query, key, value, *cached, scratch, rows))
    library().attend_to_cache(*pointers, count, heads, query_heads // heads, width, size, scale)
    return output


def _linear(layer: nn.Linear, rows: Tensor) -> Tensor:
    weight, bias = layer.weight, layer.bias
    columns, size = weight.shape
    count = rows.numel() // size
    if not (0 < count <= MOST_ROWS and _can_read(rows, weight)):
        return product(rows, weight, bias)
    output = rows.new_empty(*rows.shape[:-1], columns)
    library().linear(output.data_ptr(), rows.data_ptr(), weight.data_ptr(), count, columns, size)
    return output if bias is None else output.add_(bias)


def _rms_norm(layer: Any, rows: Tensor) -> Tensor:
    weight, size = layer.weight, rows.shape[-1]
    if not _can_read(rows, weight):
        return type(layer).forward(layer, rows)
    output = torch.empty_like(rows)
    pointers = map(Tensor.data_ptr, (output, rows, weight))
    library().rms_norm(*pointers, rows.numel() // size, size, layer.variance_epsilon)
    return output


def _can_read(rows: Tensor, weight: Tensor) -> bool:
    """C would read anything else too, and without complaint."""
    is_contiguous = rows.is_contiguous() and weight.is_contiguous()
    return is_contiguous and rows.shape[-1] == weight.shape[-1] and suits(rows) and suits(weight)
