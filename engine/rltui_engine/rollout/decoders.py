"""Cached decoding of one batch of sequences with a transformers model."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from rltui_engine.compute.attention import LayerOptions, PackedAttention, additive_mask, masked_attention
from rltui_engine.compute.logprobs import head_logits
from rltui_engine.compute.packing import Packing
from rltui_engine.compute.recurrence import PackedRecurrence, recur_once
from rltui_engine.compute.skeleton import family, final_softcap


class Decoder(Protocol):
    """`start` and `step` give the float32 logits of each row's next token."""

    def start(self, prompts: Sequence[list[int]]) -> Tensor: ...

    def keep(self, rows: list[int]) -> None:
        """Goes on with only these rows, in this order."""

    def step(self, tokens: Tensor) -> Tensor: ...


class SharedPromptDecoder:
    """Computes each prompt once, into a cache that is allocated once.

    Prompts end in the same column, so each step writes one column for all rows.
    """

    def __init__(self, model: Any, device: torch.device, max_tokens: int, token_budget: int) -> None:
        self._model, self._device = model, device
        self._max_tokens, self._token_budget = max_tokens, token_budget
        self._cache: dict[int, Tensor] = {}  # by layer: [keys and values, rows, heads, columns, head size]
        self._states: dict[int, list[Tensor]] = {}  # by recurrent layer: [last inputs, state] of each row

    def start(self, prompts: Sequence[list[int]]) -> Tensor:
        self._rows, self._column = len(prompts), max(map(len, prompts))
        self._padding = self._tensor([self._column - len(prompt) for prompt in prompts])
        return torch.cat([self._prefill(prompts, rows) for rows in self._chunks(prompts)])

    def keep(self, rows: list[int]) -> None:
        if moves := [(new, old) for new, old in enumerate(rows) if new != old]:
            new, old = self._tensor(moves).T
            for cache in self._cache.values():
                filled = cache[:, :, :, : self._column]
                filled[:, new] = filled[:, old]
            for states in self._states.values():
                for each in states:
                    each[new] = each[old]
        self._rows, self._padding = len(rows), self._padding[self._tensor(rows)]

    def step(self, tokens: Tensor) -> Tensor:
        visible = torch.arange(self._column + 1, device=self._device) >= self._padding[:, None]
        logits = self._logits(
            slice(None),
            input_ids=tokens[:, None],
            position_ids=(self._column - self._padding)[:, None],
            attend=partial(self._attend_to_cache, additive_mask(visible, self._model.dtype)[:, None, None]),
            recur=self._recur_from_state,
        )
        self._column += 1
        return logits

    def _chunks(self, prompts: Sequence[list[int]]) -> Iterator[slice]:
        start = tokens = 0
        for row, prompt in enumerate(prompts):
            if row and prompt == prompts[row - 1]:
                continue
            if tokens and tokens + len(prompt) > self._token_budget:
                yield slice(start, row)
                start, tokens = row, 0
            tokens += len(prompt)
        yield slice(start, len(prompts))

    def _prefill(self, prompts: Sequence[list[int]], rows: slice) -> Tensor:
        packing = Packing(prompts[rows])
        attention = PackedAttention(packing, self._device)
        recurrence = PackedRecurrence(packing, self._device)
        # Padding repeats some real token: it is masked, but has to be finite.
        places = self._tensor(
            [([0] * self._column + packing.places(each))[-self._column :] for each in packing.prompts]
        )

        def attend(query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
            if options.layer not in self._cache:
                shape = (2, self._rows, key.shape[1], self._column + self._max_tokens, key.shape[3])
                self._cache[options.layer] = key.new_empty(shape)
            for cache, computed in zip(self._cache[options.layer], (key, value), strict=True):
                cache[rows, :, : self._column] = computed[0][:, places].transpose(0, 1)
            return attention(query, key, value, options)

        def recur(layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor) -> Tensor:
            output, states = recurrence.with_states(layer, inputs, decay, strength)
            past = recurrence.last_inputs(layer, inputs, packing.prompts)
            ends = past, torch.cat([states[each] for each in packing.prompts])
            if layer.layer_idx not in self._states:
                self._states[layer.layer_idx] = [each.new_empty(self._rows, *each.shape[1:]) for each in ends]
            for kept, computed in zip(self._states[layer.layer_idx], ends, strict=True):
                kept[rows] = computed
            return output

        return self._logits(
            places[:, -1],
            input_ids=self._tensor([packing.tokens]),
            position_ids=self._tensor([packing.positions]),
            attend=attend,
            recur=recur,
        )

    def _attend_to_cache(
        self, mask: Tensor, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions
    ) -> Tensor:
        end = self._column + 1
        start = max(end - (options.window or end), 0)
        keys, values = self._cache[options.layer][:, : self._rows, :, start:end]
        keys[:, :, -1:], values[:, :, -1:] = key, value
        # The queries that share a key head act as that head's sequence, so keys are read once.
        grouped = query.reshape(self._rows, key.shape[1], -1, query.shape[3])
        output = masked_attention(
            grouped, keys, values, mask[..., start:].clone() if start else mask, options
        )
        return output.reshape(self._rows, 1, query.shape[1], -1)

    def _recur_from_state(self, layer: Any, inputs: Tensor, decay: Tensor, strength: Tensor) -> Tensor:
        past, state = (each[: self._rows] for each in self._states[layer.layer_idx])
        output, *self._states[layer.layer_idx] = recur_once(layer, past, state, inputs, decay, strength)
        return output

    def _logits(self, columns: Tensor | slice, **inputs: Any) -> Tensor:
        if not family(self._model.config).plain_head:
            return self._model(**inputs, use_cache=False, logits_to_keep=columns)[0].flatten(0, 1).float()
        hidden = self._model.base_model(**inputs, use_cache=False)[0][:, columns].flatten(0, 1)
        head = self._model.get_output_embeddings()
        return head_logits(hidden, head.weight, head.bias, final_softcap(self._model.config))

    def _tensor(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, device=self._device)


class PaddedDecoder:
    """For any other model: its own attention and cache, on left-padded rows."""

    def __init__(self, model: Any, device: torch.device) -> None:
        self._model, self._device = model, device
        self._accepted = inspect.signature(model.forward).parameters
        self._cache: Any = None

    def start(self, prompts: Sequence[list[int]]) -> Tensor:
        width = max(map(len, prompts))
        self._mask = torch.tensor(
            [[0] * (width - len(each)) + [1] * len(each) for each in prompts], device=self._device
        )
        return self._forward(
            torch.tensor([[0] * (width - len(each)) + each for each in prompts], device=self._device)
        )

    def keep(self, rows: list[int]) -> None:
        index = torch.tensor(rows, device=self._device)
        self._cache.reorder_cache(index)
        self._mask = self._mask[index]

    def step(self, tokens: Tensor) -> Tensor:
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return self._forward(tokens[:, None])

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
