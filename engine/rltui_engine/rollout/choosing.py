"""Picks the next token from logits, with a random number that belongs to the sequence."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from rltui_engine.samples import Sampling


def choose_for_each(logits: Tensor, draws: Tensor, samplings: Sequence[Sampling]) -> list[tuple[int, float]]:
    """A token and its log-probability for each row. Rows that sample alike are chosen for together."""
    alike: dict[tuple[float, float, int], list[int]] = {}
    for row, sampling in enumerate(samplings):
        alike.setdefault((sampling.temperature, sampling.top_p, sampling.top_k), []).append(row)
    chosen: dict[int, tuple[int, float]] = {}
    for rows in alike.values():
        index = rows if len(alike) > 1 else slice(None)  # which saves a copy of the logits
        tokens, logprobs = choose_tokens(logits[index], draws[index], samplings[rows[0]])
        chosen.update(zip(rows, zip(tokens.tolist(), logprobs.tolist(), strict=True), strict=True))
    return [chosen[row] for row in range(len(samplings))]


def choose_tokens(logits: Tensor, draws: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """Tokens, and their log-probabilities under the distribution they came from. `draws` are in [0, 1)."""
    if sampling.temperature == 0:
        logprobs, tokens = logits.log_softmax(-1).max(-1)
        return tokens, logprobs
    if sampling.temperature != 1:
        logits = logits / sampling.temperature
    probabilities = _filtered(logits, sampling).softmax(-1)
    bounds = probabilities.cumsum(-1)
    # One draw and a search, where multinomial would draw once for every word of the vocabulary.
    tokens = torch.searchsorted(bounds, draws[:, None] * bounds[:, -1:], right=True)
    tokens.clamp_(max=logits.shape[-1] - 1)
    chosen = probabilities.gather(-1, tokens)
    if (impossible := chosen[:, 0] == 0).any():  # rounding in a parallel sum can open a gap for such a token
        chosen[impossible], tokens[impossible] = probabilities[impossible].max(-1, keepdim=True)
    return tokens[:, 0], chosen[:, 0].log()


def _filtered(logits: Tensor, sampling: Sampling) -> Tensor:
    if 0 < sampling.top_k < logits.shape[-1]:
        logits = logits.masked_fill(logits < logits.topk(sampling.top_k).values[:, -1:], -torch.inf)
    if sampling.top_p < 1:
        ordered = logits.sort(-1, descending=True).values
        needed = (ordered.softmax(-1).cumsum_(-1) < sampling.top_p).sum(-1, keepdim=True)
        logits = logits.masked_fill(
            logits < ordered.gather(-1, needed.clamp_(max=logits.shape[-1] - 1)), -torch.inf
        )
    return logits
