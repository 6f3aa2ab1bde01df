"""Cached decoding with a transformers model, a token of every running row at a time."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, Protocol

import torch
from torch import Tensor

from rltui_engine.compute.attention import LayerOptions
from rltui_engine.compute.logprobs import capped_logits
from rltui_engine.compute.skeleton import family, final_softcap
from rltui_engine.rollout.cache import Row, SlotCache
from rltui_engine.rollout.parts import Continuing, Decoding, Part, Starting


class Decoder(Protocol):
    def capacity(self, running: Sequence[Row], others: Sequence[Row]) -> int:
        """How many of these rows the next step may be given. It is asked before any row joins."""

    def step(self, running: Sequence[Row], resting: Sequence[Row]) -> tuple[list[Row], Tensor]:
        """The running rows in some order, and the float32 logits of their next tokens.

        What it holds of the resting rows is kept, and of any other row forgotten.
        """


class PackedDecoder:
    """Rows join at any step. Their tokens share a forward pass with those of the rows that run already."""

    def __init__(self, model: Any, cache: SlotCache, token_budget: int) -> None:
        self._model, self._cache, self._token_budget = model, cache, token_budget

    def capacity(self, running: Sequence[Row], others: Sequence[Row]) -> int:
        return self._cache.capacity(running, others)

    def step(self, running: Sequence[Row], resting: Sequence[Row]) -> tuple[list[Row], Tensor]:
        decoding = [row for row in running if _kind(row) is Decoding]
        joining = [row for row in running if _kind(row) is not Decoding]
        self._cache.arrange(decoding, joining, resting)
        rows: list[Row] = []
        logits = []
        for chunk in self._chunks(sorted(decoding, key=lambda row: row.slot), joining):
            kinds = dict.fromkeys(map(_kind, chunk))
            parts = [kind([row for row in chunk if _kind(row) is kind], self._cache) for kind in kinds]
            rows += [row for part in parts for row in part.rows]
            logits.append(self._forward(parts))
        for row in rows:
            row.computed = len(row.tokens)
        return rows, logits[0] if len(logits) == 1 else torch.cat(logits)

    def _chunks(self, decoding: list[Row], joining: list[Row]) -> Iterator[list[Row]]:
        """The rows of each forward pass."""
        chunk, tokens, prompt = decoding, len(decoding), None
        for row in joining:
            own = row.tokens[: row.prompt_length]
            new = len(row.tokens) - (row.computed or (len(own) if own == prompt else 0))
            if chunk and new and tokens + new > self._token_budget:
                yield chunk
                chunk, tokens, new = [], 0, len(row.tokens) - row.computed
            chunk.append(row)
            tokens, prompt = tokens + new, None if row.computed else own
        yield chunk

    def _forward(self, parts: list[Part]) -> Tensor:
        sizes = [len(part.tokens) for part in parts]

        def attend(query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
            if len(parts) == 1:
                return parts[0].attend(query, key, value, options)
            shares = zip(parts, *(each.split(sizes, dim=2) for each in (query, key, value)), strict=True)
            return torch.cat([part.attend(q, k, v, options) for part, q, k, v in shares], dim=1)

        def recur(layer: Any, *inputs: Tensor) -> Tensor:
            shares = zip(parts, *(each.split(sizes, dim=1) for each in inputs), strict=True)
            return torch.cat([part.recur(layer, *own) for part, *own in shares], dim=1)

        starts = zip(parts, accumulate(sizes, initial=0), strict=False)
        return self._logits(
            self._tensor([start + places[-1] for part, start in starts for places in part.places]),
            input_ids=self._tensor([token for part in parts for token in part.tokens])[None],
            position_ids=self._tensor([position for part in parts for position in part.positions])[None],
            attend=attend,
            recur=recur,
        )

    def _logits(self, places: Tensor, **inputs: Any) -> Tensor:
        if not family(self._model.config).plain_head:
            return self._model(**inputs, use_cache=False, logits_to_keep=places)[0][0].float()
        hidden = self._model.base_model(**inputs, use_cache=False)[0][0, places]
        return capped_logits(self._model.get_output_embeddings()(hidden), final_softcap(self._model.config))

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, device=self._cache.device)


def _kind(row: Row) -> type[Part]:
    if not row.computed:
        return Starting
    return Decoding if row.computed == len(row.tokens) - 1 else Continuing


class PaddedDecoder:
    """For any other model: its own attention and cache, on left-padded rows.

    Nothing can be added to such a cache, so rows join once a batch has ended, and none rests in it.
    """

    def __init__(self, model: Any, device: torch.device, rows_that_fit: Callable[[int], int]) -> None:
        self._model, self._device, self._rows_that_fit = model, device, rows_that_fit
        self._accepted = inspect.signature(model.forward).parameters
        self._batch: dict[Row, int] = {}
        self._cache: Any = None

    def capacity(self, running: Sequence[Row], others: Sequence[Row]) -> int:
        width = max(len(row.tokens) for row in others)
        return len(running) or self._rows_that_fit(
            width + max(row.longest - len(row.tokens) for row in others)
        )

    def step(self, running: Sequence[Row], resting: Sequence[Row]) -> tuple[list[Row], Tensor]:
        tokens = self._go_on(running) if running[0] in self._batch else self._start(running)
        self._batch = {row: index for index, row in enumerate(running)}
        return list(running), self._forward(torch.tensor(tokens, device=self._device))

    def _start(self, rows: Sequence[Row]) -> list[list[int]]:
        width = max(len(row.tokens) for row in rows)
        mask = [[0] * (width - len(row.tokens)) + [1] * len(row.tokens) for row in rows]
        self._cache, self._mask = None, torch.tensor(mask, device=self._device)
        return [[0] * (width - len(row.tokens)) + row.tokens for row in rows]

    def _go_on(self, rows: Sequence[Row]) -> list[list[int]]:
        if len(rows) < len(self._batch):
            index = torch.tensor([self._batch[row] for row in rows], device=self._device)
            self._cache.reorder_cache(index)
            self._mask = self._mask[index]
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return [row.tokens[-1:] for row in rows]

    def _forward(self, tokens: Tensor) -> Tensor:
        positions = (self._mask.cumsum(-1) - 1).clamp_(min=0)[:, -tokens.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1}
        output = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            past_key_values=self._cache,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self._accepted},
        )
        self._cache = output.past_key_values
        return output.logits[:, -1].float()
