"""attention.c as a torch operator with a gradient."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from rltui_engine.compute.kernels.library import addresses, library

LARGEST_BLOCK = 64  # of queries, with any processor's vectors


@torch.library.custom_op("rltui::attend_by_segment", mutates_args=())
def attend_by_segment(
    query: Tensor, key: Tensor, value: Tensor, bounds: Tensor, window: int | None, scale: float
) -> Tensor:
    """Takes and returns queries as [tokens, heads, size], and keys as [key heads, all segments' keys, size].

    `bounds` is [queries and keys, segments + 1] in int32: where each segment starts, and where the last ends.
    """
    return _run(query, key, value, bounds, window, scale)


@torch.library.custom_op("rltui::attend_by_segment_backward", mutates_args=())
def _gradients(
    query: Tensor, key: Tensor, value: Tensor, bounds: Tensor, window: int | None, scale: float, d_out: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    d_key, d_value = key.new_zeros(key.shape), value.new_zeros(value.shape)
    return (
        _run(query, key, value, bounds, window, scale, (d_out.contiguous(), d_key, d_value)),
        d_key,
        d_value,
    )


def _run(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bounds: Tensor,
    window: int | None,
    scale: float,
    gradients: tuple[Tensor | None, ...] = (None, None, None),
) -> Tensor:
    longest, threads = int(bounds[1].diff().max()), torch.get_num_threads()
    output, scratch = query.new_empty(query.shape), query.new_empty(threads, 2, longest, LARGEST_BLOCK)
    tensors = output, query.contiguous(), key.contiguous(), value.contiguous(), *gradients, scratch, *bounds
    shape = bounds.shape[1] - 1, len(key), query.shape[1] // len(key), query.shape[2]
    library().attend_by_segment(*addresses(*tensors), *shape, longest, window or longest, threads, scale)
    return output


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.window, ctx.scale = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
    return *_gradients(*ctx.saved_tensors, ctx.window, ctx.scale, d_out), None, None, None


attend_by_segment.register_autograd(_backward, setup_context=_save)
attend_by_segment.register_fake(lambda query, *_: query.new_empty(query.shape))
_gradients.register_fake(lambda *inputs: tuple(each.new_empty(each.shape) for each in inputs[:3]))
