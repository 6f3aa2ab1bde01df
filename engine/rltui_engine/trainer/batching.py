"""Cuts an update into micro-batches within a token budget, as many and as even as the ranks need."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from rltui_engine.compute.limits import KEYS_PER_BUDGET_TOKEN
from rltui_engine.samples import Episode, Sample

MicroBatch = list[Episode]


def filler() -> Episode:
    """Keeps a rank with no work in step with the others' collectives, and adds nothing to the gradient."""
    zero = np.zeros(1, np.float32)
    episode = Episode(
        Sample([0], [0], [0.0]),
        old_logprobs=zero,
        reference_logprobs=zero,
        teacher_logprobs=zero,
        old_values=zero,
        advantages=zero,
        returns=zero,
    )
    episode.mask[:] = False
    return episode


def plan_micro_batches(
    episodes: Sequence[Episode], ranks: int, budget: int, packed: bool = True
) -> list[list[MicroBatch]]:
    """Each rank's micro-batches: equally many, some perhaps empty. Round by round, they keep the order."""
    count = max(-(-len(_fill(episodes, budget, packed)) // ranks), 1) * ranks
    # The smallest budget that needs no more micro-batches spreads the tokens most evenly.
    even = bisect_left(range(budget), True, key=lambda cap: len(_fill(episodes, cap, packed)) <= count)
    batches = _fill(episodes, even, packed)
    batches += [[] for _ in range(count - len(batches))]
    return [batches[rank::ranks] for rank in range(ranks)]


def _fill(episodes: Sequence[Episode], budget: int, packed: bool) -> list[MicroBatch]:
    batches: list[MicroBatch] = []
    tokens = keys = width = 0
    for episode in episodes:
        prompt, length = episode.sample.prompt_ids, episode.sample.length
        if batches:
            batch = batches[-1]
            keys, width = keys + length, max(width, length)
            if packed:
                tokens += length - len(prompt) if batch[-1].sample.prompt_ids == prompt else length
            else:
                tokens = width * (len(batch) + 1)
            if tokens <= budget and keys <= KEYS_PER_BUDGET_TOKEN * budget:
                batch.append(episode)
                continue
        batches.append([episode])
        tokens = keys = width = length
    return batches
