"""Batched, cached decoding with transformers, for wherever vLLM isn't."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rltui_engine.compute.skeleton import build_skeleton, compute_dtype, family, is_packable, move_buffers
from rltui_engine.planning.sampler_memory import MOST_LOGITS
from rltui_engine.rollout.base import SamplerSetup, StopRule, require_none_missing
from rltui_engine.rollout.choosing import choose_tokens
from rltui_engine.rollout.decoders import Decoder, PaddedDecoder, SharedPromptDecoder
from rltui_engine.samples import Request, Sample, Sampling


class TransformersSampler:
    def __init__(self, setup: SamplerSetup) -> None:
        self._setup = setup
        self._model = build_skeleton(setup.architecture, setup.config.model)
        move_buffers(self._model, setup.device)
        self._placeholders = dict(self._model.named_parameters(remove_duplicate=False))
        self._waiting: dict[Hashable, Request] = {}
        self._batch: Iterator[dict[Hashable, Sample]] = iter(())
        self._names_of: dict[int, list[str]] = {}  # a tied weight has several
        for name, placeholder in self._placeholders.items():
            self._names_of.setdefault(id(placeholder), []).append(name)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Adopts the tensors as they are, without a copy."""
        for name, weight in weights:
            if name not in self._placeholders:
                self._model.get_buffer(name).copy_(weight)
                continue
            parameter = nn.Parameter(weight, requires_grad=False)
            for each in self._names_of[id(self._placeholders[name])]:
                self._assign(each, parameter)
        require_none_missing(self._setup.config, [n for n, p in self._model.named_parameters() if p.is_meta])

    def wake(self) -> None:
        """Each batch allocates its own cache."""

    def sleep(self) -> None:
        for name, placeholder in self._placeholders.items():
            self._assign(name, placeholder)

    close = sleep

    def add(self, key: Hashable, request: Request) -> None:
        self._waiting[key] = request

    def abort(self) -> None:
        self._waiting, self._batch = {}, iter(())

    @torch.inference_mode()
    def step(self) -> dict[Hashable, Sample]:
        if (ended := next(self._batch, None)) is not None or not self._waiting:
            return ended or {}
        # Longest first: like lengths share a batch, and the first row of each sets its width.
        keys = sorted(self._waiting, key=lambda key: -len(self._waiting[key].prompt_ids))
        first = self._waiting[keys[0]]
        keys = [key for key in keys if self._waiting[key].sampling == first.sampling]
        keys = keys[: self._rows_that_fit(len(first.prompt_ids) + first.sampling.max_tokens)]
        self._batch = self._decode(keys, [self._waiting.pop(key) for key in keys])
        return next(self._batch)

    def _decode(self, keys: list[Hashable], rows: list[Request]) -> Iterator[dict[Hashable, Sample]]:
        device, progress, sampling = self._setup.device, self._setup.progress, rows[0].sampling
        samples, seeds = [Sample(row.prompt_ids) for row in rows], [row.seed for row in rows]
        # Drawn beforehand from each row's own seed, so a response doesn't depend on its batch.
        draws = np.stack(
            [np.random.default_rng(seed).random(sampling.max_tokens, np.float32) for seed in seeds]
        )
        decoder, rule = self._decoder(sampling), StopRule(self._setup.tokenizer, sampling)
        logits, live = decoder.start([sample.prompt_ids for sample in samples]), list(range(len(rows)))
        for position in range(sampling.max_tokens):
            tokens, logprobs = choose_tokens(
                logits, torch.from_numpy(draws[live, position]).to(device), sampling
            )
            chosen = zip(live, tokens.tolist(), logprobs.tolist(), strict=True)
            kept = _close_gaps([rule.add(samples[row], token, logprob) for row, token, logprob in chosen])
            progress.advance(done=len(live) - len(kept), tokens=len(live))
            ended = {keys[row]: samples[row] for row in set(live) - {live[each] for each in kept}}
            if not kept:
                del decoder, logits
                yield ended
                return
            yield ended
            if len(kept) < len(live):
                decoder.keep(kept)
                tokens, live = tokens[kept], [live[each] for each in kept]
            logits = decoder.step(tokens)

    def _decoder(self, sampling: Sampling) -> Decoder:
        if not is_packable(self._setup.architecture):
            return PaddedDecoder(self._model, self._setup.device)
        budget = self._setup.config.train.micro_batch_tokens
        return SharedPromptDecoder(self._model, self._setup.device, sampling.max_tokens, budget)

    def _rows_that_fit(self, columns: int) -> int:
        text = self._setup.architecture.get_text_config()
        itemsize = compute_dtype(self._setup.config.model).itemsize
        row_bytes = sum(
            _cache_bytes(layer, index, columns, itemsize) for index, layer in enumerate(text.per_layer_config)
        )
        return max(min(self._setup.limits.cache_bytes // row_bytes, MOST_LOGITS // text.vocab_size), 1)

    def _assign(self, name: str, parameter: nn.Parameter) -> None:
        owner, _, attribute = name.rpartition(".")
        setattr(self._model.get_submodule(owner), attribute, parameter)


def _cache_bytes(layer: Any, index: int, columns: int, itemsize: int) -> int:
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


def _close_gaps(finished: list[bool]) -> list[int]:
    """The unfinished rows, with the last ones moved into the gaps so that the rest stay where they are."""
    count = finished.count(False)
    movers = (row for row in range(count, len(finished)) if not finished[row])
    return [next(movers) if finished[row] else row for row in range(count)]
