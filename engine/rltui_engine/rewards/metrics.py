"""The figures of a step's or an eval's rewards."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from rltui_engine.samples import Score


def mean(values: Iterable[float | None]) -> float | None:
    """Of the values that there are."""
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None


def reward_metrics(scores: Sequence[Score]) -> dict[str, float | None]:
    totals = [score.total for score in scores if score.total is not None]
    average = mean(totals)
    metrics = {
        "reward/mean": average,
        "reward/std": None
        if average is None
        else math.dist(totals, [average] * len(totals)) / len(totals) ** 0.5,
        "reward/missing": 1 - len(totals) / len(scores) if scores else None,
    }
    for name in dict.fromkeys(name for score in scores for name in score.parts):
        metrics[f"reward/by/{name}"] = mean(score.parts.get(name) for score in scores)
    return metrics
