"""The figures of a step's or an eval's rewards."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rltui_engine.samples import Score

MOST_SOURCES = 32
OTHER_SOURCES = "(other)"
_LONGEST_SOURCE = 80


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


def source_metric(source: str) -> str:
    return f"source/{source}/reward/mean"


def sources_among(metrics: Iterable[str]) -> list[str]:
    """Those that have a metric. A source's name may hold slashes, as verl's do."""
    return [found[1] for name in metrics if (found := re.fullmatch(source_metric("(.*)"), name, re.DOTALL))]


def rewards_by_source(
    groups: Iterable[tuple[str, Sequence[Score]]], named: set[str]
) -> dict[str, list[list[float]]]:
    """Each prompt's rewards, under the name of its source's metric.

    The commonest sources join `named` until it is full, and the others count as one.
    """
    own = [(source[:_LONGEST_SOURCE], scores) for source, scores in groups]
    new = Counter(source for source, _ in own if source not in named)
    named.update(source for source, _ in new.most_common(MOST_SOURCES - len(named - {OTHER_SOURCES})))
    rewards = defaultdict(list)
    for source, scores in own:
        name = source_metric(source if source in named else OTHER_SOURCES)
        rewards[name].append([score.total for score in scores if score.total is not None])
    return dict(sorted(rewards.items()))
