"""An eval's figure with its standard error, and whether two such figures differ by more than chance."""

from __future__ import annotations

import math
from typing import NamedTuple

from rltui_engine.runs.series import SeriesTable


def error_name(metric: str) -> str:
    """Of the metric that holds this one's standard error."""
    return f"{metric.removesuffix('/mean')}/stderr"


class Estimate(NamedTuple):
    value: float
    error: float

    @classmethod
    def of(cls, evals: SeriesTable, metric: str, step: int) -> Estimate | None:
        value, error = (
            evals[name].at(step) if name in evals else None for name in (metric, error_name(metric))
        )
        return None if value is None or error is None else cls(value, error)

    def minus(self, other: Estimate) -> Estimate:
        """As if the two were independent. Evals of the same prompts are less noisy than that, if anything."""
        return Estimate(self.value - other.value, math.hypot(self.error, other.error))
