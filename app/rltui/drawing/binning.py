"""Reduces a series of any length to the columns of a screen, keeping its extremes."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

# Sums and differences of values up to this size stay finite.
_LARGEST = 1e300


class Bin(NamedTuple):
    column: int
    low: float
    high: float
    mean: float


def column_of(step: int, first: int, last: int, columns: int) -> int:
    return (step - first) * (columns - 1) // max(1, last - first)


def bin_series(
    steps: Sequence[int], values: Sequence[float], first: int, last: int, columns: int
) -> list[Bin]:
    """The finite values from step `first` to `last`, by column. Steps are in rising order."""
    bins = []
    start, stop = bisect_left(steps, first), bisect_right(steps, last)
    span = max(1, last - first)
    while start < stop:
        column = column_of(int(steps[start]), first, last, columns)
        next_step = first - (-(column + 1) * span // (columns - 1)) if columns > 1 else last + 1
        end = bisect_left(steps, next_step, start + 1, stop)
        if summary := _summarise(values[start:end]):
            bins.append(Bin(column, *summary))
        start = end
    return bins


def _summarise(values: Sequence[float]) -> tuple[float, float, float] | None:
    low, high, total = min(values), max(values), sum(values)
    if not (math.isfinite(total) and low >= -_LARGEST and high <= _LARGEST):
        values = [max(-_LARGEST, min(_LARGEST, value)) for value in values if math.isfinite(value)]
        if not values:
            return None
        low, high, total = min(values), max(values), sum(values)
    return low, high, min(high, max(low, total / len(values)))


def logarithms(bins: Sequence[Bin]) -> list[Bin]:
    """To base 10. A column whose mean has none is left out."""
    return [
        Bin(column, *map(math.log10, (low if low > 0 else mean, high, mean)))
        for column, low, high, mean in bins
        if mean > 0
    ]


def trailing(values: Sequence[float], reach: float) -> list[float]:
    """An exponential average over about `reach` earlier values. It lags, but never looks ahead."""
    decay = math.exp(-1 / reach) if reach else 0
    return [total / weight for total, weight in _running(values, decay)]


def smoothed(values: Sequence[float], share: float) -> list[float]:
    """An exponential average that reaches `share` of the way to both sides, so the curve doesn't lag."""
    if not share or not values:
        return list(values)
    decay = math.exp(-1 / (share * len(values)))
    forward, backward = _running(values, decay), _running(values[::-1], decay)[::-1]
    return [
        (before + after - value) / (before_weight + after_weight - 1)
        for value, (before, before_weight), (after, after_weight) in zip(
            values, forward, backward, strict=True
        )
    ]


def _running(values: Sequence[float], decay: float) -> list[tuple[float, float]]:
    totals = accumulate(values, lambda total, value: total * decay + value)
    weights = accumulate([1.0] * len(values), lambda weight, one: weight * decay + one)
    return list(zip(totals, weights, strict=True))
