"""One metric over a run's steps."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right


class Series:
    """`steps` rise strictly; `values` holds NaN where the metric was null. 12 bytes a point."""

    __slots__ = ("steps", "values")

    def __init__(self) -> None:
        self.steps = array("i")
        self.values = array("d")

    def __len__(self) -> int:
        return len(self.steps)

    def __contains__(self, step: int) -> bool:
        index = bisect_left(self.steps, step)
        return index < len(self.steps) and self.steps[index] == step

    @property
    def last(self) -> float | None:
        """The newest value; None if there is none or it is not finite."""
        return self.values[-1] if self.values and math.isfinite(self.values[-1]) else None

    def at(self, step: int) -> float | None:
        index = bisect_left(self.steps, step)
        if index < len(self.steps) and self.steps[index] == step and math.isfinite(self.values[index]):
            return self.values[index]
        return None

    def drop_after(self, step: int) -> None:
        index = bisect_right(self.steps, step)
        del self.steps[index:], self.values[index:]


class SeriesTable(dict[str, Series]):
    """Series by metric name."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = array("i")  # every step that has a row

    def latest(self, name: str) -> float | None:
        return self[name].last if name in self else None

    def value(self, name: str, step: int) -> float | None:
        return self[name].at(step) if name in self else None

    def row(self, step: int) -> dict[str, float | None]:
        return {name: series.at(step) for name, series in self.items()}

    def add(self, step: int, metrics: dict[str, float | None]) -> None:
        """A step that is already there replaces itself and everything after it."""
        items = metrics.items()
        if self.steps and step <= self.steps[-1]:
            self.drop_after(step - 1)
        self.steps.append(step)
        for name, value in items:
            try:
                series = self[name]
            except KeyError:
                series = self[name] = Series()
            try:
                series.values.append(value)  # type: ignore[arg-type]
            except (TypeError, OverflowError):
                series.values.append(math.nan)
            series.steps.append(step)

    def drop_after(self, step: int) -> None:
        del self.steps[bisect_right(self.steps, step) :]
        for name, series in list(self.items()):
            series.drop_after(step)
            if not series:
                del self[name]
