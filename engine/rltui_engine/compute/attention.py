"""Attention over a packed row, in memory linear in its tokens and with no compiled package."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from rltui_engine.compute.kernels.attention import attend_by_segment
from rltui_engine.compute.kernels.library import suits
from rltui_engine.compute.limits import QUERY_BLOCK
from rltui_engine.compute.packing import Packing

IMPLEMENTATION = "rltui"
LARGEST_FLASH_HEAD = 256


@dataclass(frozen=True)
class LayerOptions:
    layer: int
    scale: float
    window: int | None
    softcap: float | None
    sinks: Tensor | None = None  # [key heads, queries of each, 1]: a score that takes weight and has no value

    @property
    def needs_scores(self) -> bool:
        """torch's fused kernels can't cap scores, and give no gradient from which a sink's would follow."""
        return self.softcap is not None or self.sinks is not None


# Takes [batch, heads, tokens, head size] and returns [batch, tokens, heads, head size].
Attend = Callable[[Tensor, Tensor, Tensor, LayerOptions], Tensor]


@torch.compiler.disable  # its work depends on how the row is packed
def _delegate(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, **given: Any
) -> tuple[Tensor, None]:
    """transformers passes `model(..., attend=...)` down to here in each layer."""
    layer: Any = module.layer_idx
    sinks = given["s_aux"].view(key.shape[1], -1, 1) if "s_aux" in given else None
    options = LayerOptions(layer, given["scaling"], given.get("sliding_window"), given.get("softcap"), sinks)
    return attend(query, key, value, options), None


AttentionInterface.register(IMPLEMENTATION, _delegate)


def masked_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, options: LayerOptions
) -> Tensor:
    """Attention with an additive mask."""
    if not options.needs_scores:
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=options.scale)
    scores = (query @ key.mT).float() * (options.scale / (options.softcap or 1))
    scores = (scores if options.softcap is None else scores.tanh() * options.softcap) + mask
    if options.sinks is None:
        return scores.softmax(-1).to(value.dtype) @ value
    scores = torch.cat([scores, options.sinks.float().expand(*scores.shape[:-1], 1)], dim=-1)
    return scores.softmax(-1)[..., :-1].to(value.dtype) @ value


class PackedAttention:
    """Tree attention: each segment of a `Packing` attends to its ancestors and, causally, to itself.

    A prompt `P Q` with the responses `a b` and `c` is the row `P Q a b c`, at the positions 0 1 2 3 2:

               keys  P Q a b c       segment  its queries  its keys
        query  P     x               0        P Q          P Q
               Q     x x             1        a b          P Q a b
               a     x x x           2        c            P Q c
               b     x x x x
               c     x x . . x

    The mask on the left is never built. Each line on the right is ordinary causal attention in which the
    queries are the last of the keys, and the prompt's keys collect a gradient from every response.
    A segment that resumes a cached sequence is given that sequence's keys, just before its own.
    """

    def __init__(self, packing: Packing, device: torch.device) -> None:
        self._packing = packing
        self._device = device
        self._lengths = [segment.length for segment in packing.segments]
        self._key_lengths = [segment.context + segment.length for segment in packing.segments]
        self._masks: dict[int | None, Tensor] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        if self._has_flash_kernel(query) and not options.needs_scores:
            return self._in_one_kernel(query, key, value, options)
        if self._has_cpu_kernel(key) and not options.needs_scores:
            return self._in_cpu_kernel(query, key, value, options)
        return self._by_segment(query, key, value, options)

    @staticmethod
    def _has_flash_kernel(query: Tensor) -> bool:
        head_size = query.shape[-1]
        return (
            query.is_cuda
            and query.dtype != torch.float32
            and head_size % 8 == 0
            and head_size <= LARGEST_FLASH_HEAD
            and torch.cuda.get_device_capability(query.device) >= (8, 0)
        )

    def _has_cpu_kernel(self, key: Tensor) -> bool:
        """It gives each thread a segment's key head, and torch does better than let threads idle."""
        return suits(key) and len(self._lengths) * key.shape[1] >= torch.get_num_threads()

    @cached_property
    def _flash_layout(self) -> tuple[Tensor, Tensor, Tensor]:
        places = [place for each in range(len(self._lengths)) for place in self._packing.places(each)]
        return (
            torch.tensor(places, device=self._device),
            torch.tensor([0, *accumulate(self._lengths)], dtype=torch.int32, device=self._device),
            torch.tensor([0, *accumulate(self._key_lengths)], dtype=torch.int32, device=self._device),
        )

    def _in_one_kernel(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        places, query_bounds, key_bounds = self._flash_layout
        query, key, value = (each.squeeze(0).transpose(0, 1) for each in (query, key, value))
        if len(places) > len(key):
            key, value = key[places], value[places]
        window = (
            {} if options.window is None else {"window_size_left": options.window - 1, "window_size_right": 0}
        )
        # This kernel aligns the causal mask with the last key, which is what a segment with ancestors needs.
        # It is private; torch's public `varlen_attn` has not yet been shown to align it so on a GPU.
        output, *_ = torch.ops.aten._flash_attention_forward(  # noqa: SLF001
            query,
            key,
            value,
            query_bounds,
            key_bounds,
            max(*self._lengths, 2),  # 1 selects a path for decoding, which is not meant for training
            max(self._key_lengths),
            dropout_p=0.0,
            is_causal=True,
            return_debug_mask=False,
            scale=options.scale,
            **window,
        )
        return output.unsqueeze(0)

    def _in_cpu_kernel(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        places, *bounds = self._flash_layout
        query, key, value = query.squeeze(0).transpose(0, 1), key.squeeze(0), value.squeeze(0)
        if len(places) > key.shape[1]:
            key, value = key.index_select(1, places), value.index_select(1, places)
        return attend_by_segment(query, key, value, torch.stack(bounds), options.window, options.scale)[None]

    def _by_segment(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        # split, not slices: the backward pass of each slice would fill a tensor the size of the whole row.
        queries = query.split(self._lengths, dim=2)
        own = [each.length + (0 if each.ancestors else each.context) for each in self._packing.segments]
        keys, values = key.split(own, dim=2), value.split(own, dim=2)
        outputs = []
        for index, segment in enumerate(self._packing.segments):
            chain = (*segment.ancestors, index)
            seen_keys, seen_values = (torch.cat([parts[n] for n in chain], dim=2) for parts in (keys, values))
            end = segment.context
            for block in queries[index].split(QUERY_BLOCK, dim=2):
                start = max(end + 1 - options.window, 0) if options.window else 0
                end += block.shape[2]
                outputs.append(
                    self._attend(block, seen_keys[:, :, start:end], seen_values[:, :, start:end], options)
                )
        return torch.cat([output.transpose(1, 2) for output in outputs], dim=1)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        """The queries are the last tokens of the keys' sequence."""
        rows, columns = query.shape[2], key.shape[2]
        # With key heads as the batch, an expanded view serves grouped queries without a copy.
        query = query.squeeze(0).unflatten(0, (key.shape[1], -1))
        key, value = (each.transpose(0, 1).expand(-1, query.shape[1], -1, -1) for each in (key, value))
        if options.sinks is not None:
            options = replace(options, sinks=options.sinks[..., None])
        is_plain = not options.needs_scores and (options.window is None or columns <= options.window)
        if query.is_cuda and is_plain:
            output = masked_attention(query, key, value, causal_lower_right(rows, columns), options)
        else:
            mask = self._mask(options.window, query.dtype)[-rows:, -columns:]
            if query.is_cuda or options.needs_scores:
                # These keep a copy of the mask or the scores, which would add up to a square.
                output = checkpoint(_with_own_mask, query, key, value, mask, options, use_reentrant=False)
            else:
                output = masked_attention(query, key, value, mask, options)
        return output.flatten(0, 1).unsqueeze(0)

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        """One matrix whose bottom right corner is the mask of any block."""
        if window not in self._masks:
            rows, columns = min(max(self._lengths), QUERY_BLOCK), max(self._key_lengths)
            allowed = torch.ones(rows, columns, dtype=torch.bool, device=self._device).tril_(columns - rows)
            if window is not None:
                allowed.triu_(columns - rows - window + 1)
            self._masks[window] = additive_mask(allowed, dtype)
        return self._masks[window]


def additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(allowed, dtype=dtype).masked_fill_(~allowed, -torch.inf)


def _with_own_mask(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, options: LayerOptions) -> Tensor:
    # CUDA's kernel needs an aligned mask, and a corner of a larger one is not.
    return masked_attention(query, key, value, mask.clone(memory_format=torch.contiguous_format), options)
