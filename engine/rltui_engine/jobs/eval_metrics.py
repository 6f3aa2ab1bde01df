"""An eval's figures. Responses to one prompt aren't independent, so standard errors are over prompts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain

from rltui_engine.rewards.metrics import mean, reward_metrics, rewards_by_source
from rltui_engine.runs.estimates import error_name
from rltui_engine.runs.samples import passes
from rltui_engine.samples import Score


def eval_metrics(scored: Sequence[tuple[str, Sequence[Score]]]) -> dict[str, float | None]:
    """`scored` holds each prompt's source, and the scores of its responses."""
    groups = [scores for _, scores in scored]
    metrics = reward_metrics([score for group in groups for score in group])
    metrics["reward/stderr"] = standard_error([[s.total for s in g if s.total is not None] for g in groups])
    metrics["rows"] = len(groups)
    verdicts = [
        [score.total is not None and passes(score.parts) for score in group] for group in groups if group
    ]
    for k in _ks(min(map(len, verdicts), default=0)):
        chances = [pass_at(k, len(own), sum(own)) for own in verdicts]
        metrics[f"pass@{k}"] = mean(chances)
        metrics[f"pass@{k}/stderr"] = standard_error([[chance] for chance in chances])
    for name, rewards in rewards_by_source(scored, set()).items():
        metrics |= {name: mean(chain(*rewards)), error_name(name): standard_error(rewards)}
    return metrics


def pass_at(k: int, samples: int, passed: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold one that passes."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)


def standard_error(groups: Sequence[Sequence[float]]) -> float | None:
    """Of the mean of all values, with each group as one cluster."""
    groups = [group for group in groups if group]
    if len(groups) < 2:
        return None
    count = sum(map(len, groups))
    average = sum(map(sum, groups)) / count
    spread = math.hypot(*(sum(group) - len(group) * average for group in groups))
    return spread / count * math.sqrt(len(groups) / (len(groups) - 1))


def _ks(samples: int) -> list[int]:
    powers = (2**exponent for exponent in range(samples.bit_length()))
    return sorted({*powers, samples} - {0})
