"""Continuous batching with transformers, for wherever vLLM isn't."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from rltui_engine.compute.kernels.decoding import use_kernels
from rltui_engine.compute.skeleton import build_skeleton, compute_dtype, is_packable, move_buffers
from rltui_engine.rollout.base import SamplerSetup, StopRule, require_none_missing
from rltui_engine.rollout.cache import Row, SlotCache, rows_that_fit
from rltui_engine.rollout.choosing import choose_for_each
from rltui_engine.rollout.decoders import Decoder, PackedDecoder, PaddedDecoder
from rltui_engine.samples import Request, Sample


@dataclass
class _Response:
    key: Hashable
    request: Request
    sample: Sample
    rule: StopRule
    random: np.random.Generator  # its own, so that it doesn't depend on its batch
    is_reusable: bool = True  # whether what the cache holds of it is all of the present weights


class TransformersSampler:
    """A request's row is added, waits for room, runs, and then rests in the cache if a turn may follow."""

    def __init__(self, setup: SamplerSetup) -> None:
        self._setup = setup
        self._model = build_skeleton(setup.architecture, setup.config.model)
        move_buffers(self._model, setup.device)
        self._placeholders = dict(self._model.named_parameters(remove_duplicate=False))
        self._names_of: dict[int, list[str]] = {}  # a tied weight has several
        for name, placeholder in self._placeholders.items():
            self._names_of.setdefault(id(placeholder), []).append(name)
        if setup.device.type == "cpu" and is_packable(setup.architecture):
            use_kernels(self._model)
        itemsize = compute_dtype(setup.config.model).itemsize
        self._rows_that_fit = cache(
            partial(rows_that_fit, setup.architecture, itemsize, setup.limits.cache_bytes)
        )
        self._decoder = self._empty_decoder()
        self._responses: dict[Row, _Response] = {}
        self._added: list[Row] = []
        self._waiting: list[Row] = []
        self._running: list[Row] = []
        self._resting: dict[Hashable, Row] = {}  # by conversation, the least recently used first

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Adopts the tensors without a copy."""
        self._drop_weights()
        for name, weight in weights:
            if name not in self._placeholders:
                self._model.get_buffer(name).copy_(weight)
                continue
            for each in self._names_of[id(self._placeholders[name])]:
                self._assign(each, nn.Parameter(weight.contiguous(), requires_grad=False))
        require_none_missing(self._setup.config, [n for n, p in self._model.named_parameters() if p.is_meta])
        self._resting.clear()
        for row in self._running:
            self._responses[row].is_reusable = False

    def wake(self) -> None:
        """The cache grows as rows need it."""

    def sleep(self) -> None:
        self._drop_weights()
        for row in self._running:
            row.computed, self._responses[row].is_reusable = 0, True
        self._waiting, self._running, self._resting = self._running + self._waiting, [], {}
        self._decoder = self._empty_decoder()

    close = sleep

    def add(self, key: Hashable, request: Request) -> None:
        prompt, rule = request.prompt_ids, StopRule(self._setup.tokenizer, request.sampling)
        row = Row(list(prompt), len(prompt), len(prompt) + request.sampling.max_tokens)
        self._responses[row] = _Response(
            key, request, Sample(prompt), rule, np.random.default_rng(request.seed)
        )
        self._added.append(row)

    @torch.inference_mode()
    def step(self) -> dict[Hashable, Sample]:
        self._queue_added()
        if self._waiting:
            self._admit()
        if not self._running:
            return {}
        rows, logits = self._decoder.step(self._running, list(self._resting.values()))
        responses = [self._responses[row] for row in rows]
        draws = torch.tensor(
            [each.random.random(dtype=np.float32) for each in responses], device=logits.device
        )
        chosen = choose_for_each(logits, draws, [each.request.sampling for each in responses])
        ended = {}
        for row, response, (token, logprob) in zip(rows, responses, chosen, strict=True):
            row.tokens.append(token)
            if response.rule.add(response.sample, token, logprob):
                ended[response.key] = response.sample
                self._end(row)
        self._running = [row for row in self._running if row in self._responses]
        if not (self._running or self._resting):
            self._decoder = self._empty_decoder()
        self._setup.progress.advance(done=len(ended), tokens=len(rows))
        return ended

    def _queue_added(self) -> None:
        if not self._added:
            return
        # Longest first: rows of like lengths run together, and equal prompts come side by side.
        self._added.sort(key=lambda row: (-row.longest, row.tokens, self._responses[row].request.seed))
        self._waiting, self._added = self._waiting + self._added, []
        # A conversation goes on before a new row can take its slot.
        self._waiting.sort(key=lambda row: not self._earlier_turn(row))

    def _admit(self) -> None:
        continued = set(map(self._earlier_turn, self._waiting))
        others = self._waiting + [row for row in self._resting.values() if row not in continued]
        capacity = self._decoder.capacity(self._running, others)
        count = min(capacity - len(self._running), len(self._waiting))
        if self._running and count < len(self._waiting):
            count = self._whole_groups(count)  # one by one, they would each compute the prompt
        for row in self._waiting[:count]:
            if earlier := self._earlier_turn(row):
                row.computed, row.slot = earlier.computed, earlier.slot
            self._resting.pop(self._conversation(row), None)
            self._running.append(row)
        del self._waiting[:count]
        while len(self._running) + len(self._resting) > capacity:
            del self._resting[next(iter(self._resting))]

    def _whole_groups(self, most: int) -> int:
        """How many of the first rows that wait can go without parting from others with the same prompt."""
        prompts = (self._responses[row].request.prompt_ids for row in self._waiting[: most + 1])
        return sum([len(list(group)) for _, group in groupby(prompts)][:-1])

    def _end(self, row: Row) -> None:
        conversation = self._conversation(row)
        if self._responses.pop(row).is_reusable and conversation is not None and row.computed:
            self._resting[conversation] = row

    def _earlier_turn(self, row: Row) -> Row | None:
        earlier = self._resting.get(self._conversation(row))
        return earlier if earlier and row.extends(earlier) else None

    def _conversation(self, row: Row) -> Hashable:
        return self._responses[row].request.conversation

    def _empty_decoder(self) -> Decoder:
        setup = self._setup
        if not is_packable(setup.architecture):
            return PaddedDecoder(self._model, setup.device, self._rows_that_fit)
        slots = SlotCache(setup.device, self._rows_that_fit)
        return PackedDecoder(self._model, slots, setup.config.train.micro_batch_tokens)

    def _drop_weights(self) -> None:
        for name, placeholder in self._placeholders.items():
            self._assign(name, placeholder)

    def _assign(self, name: str, parameter: nn.Parameter) -> None:
        owner, _, attribute = name.rpartition(".")
        setattr(self._model.get_submodule(owner), attribute, parameter)
