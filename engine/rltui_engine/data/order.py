"""The order of training prompts: an endless sequence that depends only on the seed."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from random import Random

from rltui_engine.config.schema import Config
from rltui_engine.data.dataset import Dataset
from rltui_engine.findings import refuse
from rltui_engine.samples import Prompt

_HALF = Fraction(1, 2)


def total_steps(config: Config, rows: int) -> int:
    """A short last batch is filled from the next epoch, so no row is lost to it."""
    train = config.train
    if train.steps is not None:
        return train.steps
    return max(1, math.ceil(Fraction(str(train.epochs or 1)) * rows / train.prompts_per_step))


class TrainingOrder:
    def __init__(self, dataset: Dataset, config: Config) -> None:
        weights = config.data.weights
        spans = dataset.spans if weights else [range(len(dataset))]
        if not len(dataset):
            raise refuse("data-empty", "Training needs rows: set data.train.", "data.train")
        if weights and (len(weights) != len(spans) or not any(weights)):
            message = (
                f"data.weights needs one weight for each of the {len(spans)} sources, not all of them 0."
            )
            raise refuse("data-weights", message, "data.weights")
        self._dataset = dataset
        self._spans = spans
        self._seed = config.seed
        arrange = _shuffled if config.data.shuffle else lambda span, seed: span
        self._epochs = [lru_cache(1)(arrange) for _ in spans]  # each source keeps its latest
        self._weights = {n: Fraction(str(weight)) for n, weight in enumerate(weights or [1]) if weight}

    def take(self, position: int, count: int) -> list[Prompt]:
        """The prompts that follow the first `position`."""
        return [self._dataset[index] for index in self.indices(position, count)]

    def indices(self, position: int, count: int) -> list[int]:
        indices = []
        for source, draw in islice(_interleave(self._weights, position), count):
            span = self._spans[source]
            epoch, place = divmod(draw, len(span))
            indices.append(self._epochs[source](span, f"{self._seed}/{source}/{epoch}")[place])
        return indices


def _shuffled(span: range, seed: str) -> Sequence[int]:
    order = array("I", span)
    Random(seed).shuffle(order)
    return order


def _interleave(weights: dict[int, Fraction], position: int) -> Iterator[tuple[int, int]]:
    """Yields a source, and how many draws it has had before, for `position` and onwards.

    A source's draw n is due at time (n + ½) / weight, and draws go in order of time. So every stretch of
    the sequence has nearly the exact mixture, and any position is reached without replaying the others.
    """
    shortly_before = max(0, position - len(weights)) / sum(weights.values(), Fraction())
    drawn = {source: math.floor(shortly_before * weight + _HALF) for source, weight in weights.items()}
    while True:
        source = min(drawn, key=lambda source: (drawn[source] + _HALF) / weights[source])
        if sum(drawn.values()) >= position:
            yield source, drawn[source]
        drawn[source] += 1
