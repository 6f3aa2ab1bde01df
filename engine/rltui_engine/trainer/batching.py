"""Cuts an update into micro-batches within a token budget, as many and as even as the ranks need."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rltui_engine.samples import Sample

# Attention gathers a shared prompt's keys once per response, so they get a limit of their own.
KEYS_PER_BUDGET_TOKEN = 4


@dataclass
class Example:
    """A sample with what training needs for each of its response tokens."""

    sample: Sample
    mask: np.ndarray
    weight: float = 0.0  # its share of the update's loss, whatever micro-batch it lands in
    advantages: np.ndarray | None = None
    returns: np.ndarray | None = None
    old_logprobs: np.ndarray | None = None
    reference_logprobs: np.ndarray | None = None
    old_values: np.ndarray | None = None
    kl: np.ndarray | None = None


MicroBatch = list[Example]


def filler() -> Example:
    """Keeps a rank with no work in step with the others' collectives, and adds nothing to the gradient."""
    zero = np.zeros(1, np.float32)
    return Example(Sample([0], [0], [0.0], [False], False, 0), np.zeros(1, bool), 0.0, *[zero] * 6)


def plan_micro_batches(
    examples: Sequence[Example], ranks: int, budget: int, packed: bool = True
) -> list[list[MicroBatch]]:
    """Each rank's micro-batches: equally many, some perhaps empty. Round by round, they keep the order."""
    count = max(-(-len(_fill(examples, budget, packed)) // ranks), 1) * ranks
    # The smallest budget that needs no more micro-batches spreads the tokens most evenly.
    even = bisect_left(range(budget), True, key=lambda cap: len(_fill(examples, cap, packed)) <= count)
    batches = _fill(examples, even, packed)
    batches += [[] for _ in range(count - len(batches))]
    return [batches[rank::ranks] for rank in range(ranks)]


def _fill(examples: Sequence[Example], budget: int, packed: bool) -> list[MicroBatch]:
    batches: list[MicroBatch] = []
    tokens = keys = width = 0
    for example in examples:
        prompt, response = example.sample.prompt_ids, example.sample.response_ids
        length = len(prompt) + len(response)
        if batches:
            batch = batches[-1]
            keys, width = keys + length, max(width, length)
            if packed:
                tokens += len(response) if batch[-1].sample.prompt_ids == prompt else length
            else:
                tokens = width * (len(batch) + 1)
            if tokens <= budget and keys <= KEYS_PER_BUDGET_TOKEN * budget:
                batch.append(example)
                continue
        batches.append([example])
        tokens = keys = width = length
    return batches
