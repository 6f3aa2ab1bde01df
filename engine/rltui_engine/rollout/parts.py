"""The three kinds of rows in a forward pass of the transformers sampler, and how each uses the cache."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltui_engine.compute.attention import LayerOptions, PackedAttention, additive_mask, masked_attention
from rltui_engine.compute.kernels.decoding import attend_to_cache
from rltui_engine.compute.kernels.library import suits
from rltui_engine.compute.packing import Packing
from rltui_engine.compute.recurrence import PackedRecurrence, recur_from
from rltui_engine.rollout.cache import Row, SlotCache


class Part(ABC):
    """A stretch of the packed row, with the tokens of some rows that the cache doesn't hold yet."""

    def __init__(self, rows: Sequence[Row], cache: SlotCache) -> None:
        self.rows, self._cache = rows, cache
        self._spans = [range(row.computed, len(row.tokens)) for row in rows]
        self._targets: dict[int, tuple[Tensor, ...]] = {}
        self.tokens, self.positions, self.places = self._lay_out()

    def _lay_out(self) -> tuple[list[int], list[int], Sequence[Sequence[int]]]:
        """The stretch's tokens, their positions, and where in it each row's are."""
        tokens = [token for row in self.rows for token in row.tokens[row.computed :]]
        bounds = pairwise(accumulate(map(len, self._spans), initial=0))
        return tokens, list(chain(*self._spans)), [range(*each) for each in bounds]

    @abstractmethod
    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor: ...

    @abstractmethod
    def recur(self, layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor) -> Tensor: ...

    def _store(self, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        """Returns the layer's cache."""
        cached = self._cache.keys_and_values(options, key)
        if (width := cached.shape[3]) not in self._targets:
            places = self._joined(each[-width:] for each in self.places)
            self._targets[width] = *self._locate(self._spans, width), places
        slots, columns, places = self._targets[width]
        cached[:, slots, :, columns] = _by_token(key, value)[places]
        return cached

    def _locate(self, spans: Sequence[range], width: int) -> tuple[Tensor, Tensor]:
        """The slots and columns of a span of each row, or of as much of its end as a layer keeps."""
        spans = [span[-width:] for span in spans]
        slots = np.repeat([row.slot for row in self.rows], list(map(len, spans)))
        return torch.from_numpy(slots).to(self._cache.device), self._joined(spans) % width

    def _joined(self, runs: Iterable[Sequence[int]]) -> Tensor:
        return torch.from_numpy(np.fromiter(chain(*runs), np.int64)).to(self._cache.device)


class Decoding(Part):
    """One token of each of the rows in the first slots, in their order."""

    def __init__(self, rows: Sequence[Row], cache: SlotCache) -> None:
        super().__init__(rows, cache)
        self._end = max(self.positions) + 1
        self._masks: dict[int, Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        if suits(query) and not options.needs_scores:
            cached = self._cache.keys_and_values(options, key)
            return attend_to_cache(query, key, value, cached, self._sharing, options.scale)
        count = len(self.rows)
        keys, values = self._store(key, value, options)[:, :count, :, : self._end]
        if (width := keys.shape[2]) not in self._masks:
            visible = torch.arange(width, device=keys.device) <= self._joined([self.positions])[:, None]
            self._masks[width] = additive_mask(visible, keys.dtype)[:, None, None]
        # The queries that share a key head act as that head's sequence, so keys are read once.
        grouped = query.transpose(1, 2).reshape(count, key.shape[1], -1, query.shape[3])
        output = masked_attention(grouped, keys, values, self._masks[width], options)
        return output.reshape(1, count, query.shape[1], -1)

    def recur(self, layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor) -> Tensor:
        past, state = (each[: len(self.rows)] for each in self._cache.states(layer.layer_idx))
        by_row = (each.transpose(0, 1) for each in (inputs, decay, strength))
        output, past[:], state[:] = recur_from(layer, past, state, *by_row)
        return output.transpose(0, 1)

    @cached_property
    def _sharing(self) -> Tensor:
        """Each row's position, the first slot that has its prompt, and that prompt's length."""
        first: dict[object, int] = {}
        return self._joined(
            (row.computed, first.setdefault(row.prefill, row.slot), row.prompt_length) for row in self.rows
        )


class Continuing(Part):
    """The new tokens of conversations whose earlier turns are in the cache."""

    def __init__(self, rows: Sequence[Row], cache: SlotCache) -> None:
        super().__init__(rows, cache)
        self._lengths = list(map(len, self._spans))
        self._layouts: dict[int, tuple[PackedAttention, list[int], Tensor, Tensor]] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        cached = self._cache.keys_and_values(options, key)
        attention, contexts, slots, columns = self._layout(cached.shape[3])
        earlier, new = (
            cached[:, slots, :, columns].split(contexts),
            _by_token(key, value).split(self._lengths),
        )
        whole = torch.cat(list(chain(*zip(earlier, new, strict=True)))).permute(1, 2, 0, 3)
        self._store(key, value, options)  # only now, as it may write over the start of a window
        return attention(query, whole[:1], whole[1:], options)

    def recur(self, layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor) -> Tensor:
        outputs = []
        by_row = (each.split(self._lengths, dim=1) for each in (inputs, decay, strength))
        for row, *own in zip(self.rows, *by_row, strict=True):
            past, state = (each[row.slot, None] for each in self._cache.states(layer.layer_idx))
            output, past[:], state[:] = recur_from(layer, past, state, *own)
            outputs.append(output)
        return torch.cat(outputs, dim=1)

    def _layout(self, width: int) -> tuple[PackedAttention, list[int], Tensor, Tensor]:
        if width not in self._layouts:
            packing, contexts = Packing([]), [min(span.start, width) for span in self._spans]
            for row, span, context in zip(self.rows, self._spans, contexts, strict=True):
                packing.resume(context, row.tokens[span.start :])
            earlier = self._locate([range(span.start) for span in self._spans], width)
            self._layouts[width] = PackedAttention(packing, self._cache.device), contexts, *earlier
        return self._layouts[width]


class Starting(Part):
    """Whole sequences, with each prompt computed once."""

    def _lay_out(self) -> tuple[list[int], list[int], Sequence[Sequence[int]]]:
        packing = Packing([row.tokens[: row.prompt_length] for row in self.rows])
        self._ends = [
            packing.extend(prompt, row.tokens[row.prompt_length :])
            for prompt, row in zip(packing.prompts, self.rows, strict=True)
        ]
        prefills = {prompt: object() for prompt in packing.prompts}
        for prompt, row in zip(packing.prompts, self.rows, strict=True):
            row.prefill = prefills[prompt]
        self._attention = PackedAttention(packing, self._cache.device)
        self._recurrence = PackedRecurrence(packing, self._cache.device)
        return packing.tokens, packing.positions, list(map(packing.places, self._ends))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        self._store(key, value, options)
        return self._attention(query, key, value, options)

    def recur(self, layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor) -> Tensor:
        output, states = self._recurrence.with_states(layer, inputs, decay, strength)
        past = self._recurrence.last_inputs(layer, inputs, self._ends)
        ends = past, torch.cat([states[each] for each in self._ends])
        for kept, computed in zip(self._cache.states(layer.layer_idx, ends), ends, strict=True):
            kept[[row.slot for row in self.rows]] = computed
        return output


def _by_token(key: Tensor, value: Tensor) -> Tensor:
    """As [tokens, keys and values, heads, head size]."""
    return torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
