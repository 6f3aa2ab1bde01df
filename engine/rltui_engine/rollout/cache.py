"""The transformers sampler's cache: a slot for each sequence, which sequences enter and leave at any step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rltui_engine.compute.attention import LayerOptions
from rltui_engine.compute.skeleton import family
from rltui_engine.machine.units import ceil_div
from rltui_engine.planning.sampler_memory import MOST_LOGITS

# A new shape costs a copy of the whole cache, so a few more slots are not worth it.
LEAST_GROWTH = 1.25
COLUMNS_CLEARED_AT_ONCE = 32


@dataclass(eq=False)
class Row:
    """A sequence, as a decoder sees it."""

    tokens: list[int]
    prompt_length: int
    longest: int  # the length that it may reach
    computed: int = 0  # how many of its tokens the cache holds
    slot: int = -1
    # The same for rows whose prompt was computed once. Equal tokens won't do, as weights may have changed.
    prefill: object = field(default_factory=object)

    def extends(self, earlier: Row) -> bool:
        """Whether it can go on from what the cache holds of that row."""
        count = earlier.computed
        return count < len(self.tokens) and self.tokens[:count] == earlier.tokens[:count]


class SlotCache:
    """All slots are equally wide, so that one attention call serves every running row.

    A token's column is its position. A layer with a sliding window is only that wide, and wraps around.
    """

    def __init__(self, device: torch.device, rows_that_fit: Callable[[int], int]) -> None:
        self.device, self._rows_that_fit = device, rows_that_fit
        self._slots, self._columns = self._shape = 0, 0  # as wanted, and as the tensors have them
        self._cleared = 0  # attention masks what a row hasn't filled, but up to here it has to be finite
        # By layer: its window, and [keys and values, slots, heads, columns, head size].
        self._layers: dict[int, tuple[int | None, Tensor]] = {}
        self._states: dict[int, list[Tensor]] = {}  # by recurrent layer: [last inputs, state] of each slot

    def capacity(self, running: Sequence[Row], others: Sequence[Row]) -> int:
        """How many of these rows it can hold at once. The next `arrange` gives it the shape for that."""
        wanted, columns = len(running) + len(others), max(row.longest for row in (*running, *others))
        slots = max(wanted, 2 * self._slots) if wanted > self._slots else self._slots
        slots = min(slots, self._rows_that_fit(columns))
        if slots < len(running):  # a longer row waits until there are few enough
            return len(running)
        if columns > self._columns or slots >= min(wanted, LEAST_GROWTH * self._slots) > self._slots:
            self._slots, self._columns = slots, columns
        return self._slots

    def arrange(self, decoding: Sequence[Row], joining: Sequence[Row], resting: Sequence[Row]) -> None:
        """Gives these rows the slots, in this order of kinds, with few moves. Other rows lose theirs."""
        held = {row: row.slot for row in (*decoding, *joining, *resting) if row.computed}
        running = len(decoding) + len(joining)
        _seat(decoding, range(len(decoding)))
        _seat(joining, range(len(decoding), running))
        _seat(resting, range(self._slots - 1, running - 1, -1))
        longest = max(len(row.tokens) for row in (*decoding, *joining))
        cleared = ceil_div(longest, COLUMNS_CLEARED_AT_ONCE) * COLUMNS_CLEARED_AT_ONCE
        if cleared > self._cleared:
            for _, cache in self._layers.values():
                cache[:, :, :, self._cleared : cleared] = 0
            self._cleared = cleared
        self._move(held)

    def keys_and_values(self, options: LayerOptions, like: Tensor) -> Tensor:
        if options.layer not in self._layers:
            self._layers[options.layer] = options.window, self._allocate(options.window, like)
        return self._layers[options.layer][1]

    def states(self, layer: int, like: Sequence[Tensor] = ()) -> list[Tensor]:
        if layer not in self._states:
            self._states[layer] = [each.new_empty(self._slots, *each.shape[1:]) for each in like]
        return self._states[layer]

    def _allocate(self, window: int | None, like: Tensor) -> Tensor:
        width = min(window or self._columns, self._columns)
        cache = like.new_empty(2, self._slots, like.shape[-3], width, like.shape[-1])
        cache[:, :, :, : self._cleared] = 0
        return cache

    def _move(self, held: dict[Row, int]) -> None:
        """From each row's old slot to its new one. A new shape is made a layer at a time, to save memory."""
        is_same, self._shape = self._shape == (self._slots, self._columns), (self._slots, self._columns)
        moved = [row for row, slot in held.items() if row.slot != slot or not is_same]
        if is_same and not moved:
            return
        sources = torch.tensor([held[row] for row in moved], dtype=torch.long, device=self.device)
        targets = sources.new_tensor([row.slot for row in moved])
        filled = max((row.computed for row in moved), default=0)
        for layer, (window, old) in self._layers.items():
            new = old if is_same else self._allocate(window, old)
            new[:, targets, :, :filled] = old[:, sources, :, :filled]
            self._layers[layer] = window, new
        for states in self._states.values():
            for index, old in enumerate(states):
                states[index] = old if is_same else old.new_empty(self._slots, *old.shape[1:])
                states[index][targets] = old[sources]


def _seat(rows: Sequence[Row], slots: range) -> None:
    """A row that has one of these slots keeps it, and the others get the first that are left."""
    staying = {row.slot: row for row in rows if row.computed and row.slot in slots}
    free = (slot for slot in slots if slot not in staying)
    for row in rows:
        if staying.get(row.slot) is not row:
            row.slot = next(free)


def rows_that_fit(architecture: Any, itemsize: int, cache_bytes: int, columns: int) -> int:
    text = architecture.get_text_config()
    layers = enumerate(text.per_layer_config)
    row_bytes = sum(_row_bytes(layer, index, columns, itemsize) for index, layer in layers)
    return max(min(cache_bytes // row_bytes, MOST_LOGITS // text.vocab_size), 1)


def _row_bytes(layer: Any, index: int, columns: int, itemsize: int) -> int:
    """What one row keeps for the layer with this config."""
    has_delta_net = family(layer).tokens_meet_in == "attention_and_delta_net"
    if has_delta_net and layer.layer_types[index] == "linear_attention":
        keys = layer.linear_num_key_heads * layer.linear_key_head_dim
        values = layer.linear_num_value_heads * layer.linear_value_head_dim
        state = values * layer.linear_key_head_dim * torch.float32.itemsize
        return state + layer.linear_conv_kernel_dim * (2 * keys + values) * itemsize
    heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
    head_size = getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads
    return 2 * heads * head_size * itemsize * columns
