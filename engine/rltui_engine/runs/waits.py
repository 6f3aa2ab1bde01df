"""Who waited for whom, in steps whose workers were split into trainers and samplers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rltui_engine.runs.series import SeriesTable

Cause = Literal["samplers", "trainers", "each other", "rewards"]

NOTABLE_SHARE, MOSTLY = 0.2, 0.5  # of a step


@dataclass(frozen=True)
class Waits:
    """In seconds. The rest of the step, each side spent on the sync."""

    step: float
    train: float
    trainers_wait: float
    generate: float
    samplers_wait: float
    both_wait: float  # at least: the trainers waited for that much longer than the samplers generated

    @classmethod
    def of(cls, metrics: SeriesTable, steps: Sequence[int]) -> Waits | None:
        """The sums over these steps, if each of them was split."""
        names = ("step", "train", "wait", "generate", "sampler_wait")
        totals = [0.0] * (len(names) + 1)
        for step in steps:
            times = [metrics.value(f"time/{name}", step) for name in names]
            if None in times:
                return None
            _, _, waited, generated, _ = seconds = [each or 0.0 for each in times]
            totals = [
                total + max(0, each)
                for total, each in zip(totals, [*seconds, waited - generated], strict=True)
            ]
        return cls(*totals) if totals[0] else None

    @property
    def longest(self) -> float:
        """The share of the step for which the idler side waited."""
        return min(1.0, max(self.trainers_wait, self.samplers_wait) / self.step)

    @property
    def idle(self) -> str:
        """Who waits for the `cause`."""
        return {"samplers": "trainers", "trainers": "samplers"}.get(self.cause or "", "both")

    @property
    def cause(self) -> Cause | None:
        """What is waited for."""
        notable = NOTABLE_SHARE * self.step
        if self.both_wait > notable:
            return "rewards"
        if min(self.trainers_wait, self.samplers_wait) > notable:
            return "each other"
        if self.trainers_wait > notable:
            return "samplers"
        return "trainers" if self.samplers_wait > notable else None
