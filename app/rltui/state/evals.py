"""Evals with their standard errors, and whether two differ by more than chance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rltui.state.metrics import EVAL, REWARD, format_metric, value_at
from rltui.text import format_number
from rltui_engine.rewards.metrics import source_metric, sources_among
from rltui_engine.runs.estimates import Estimate, error_name
from rltui_engine.runs.state import RunState

NOISE_ERRORS = 2  # chance alone stays within this many, 19 times in 20


class Difference(NamedTuple):
    value: float
    stderr: float
    within_noise: bool

    @property
    def verdict(self) -> str:
        return f"{'within' if self.within_noise else 'beyond'} the noise"

    def __str__(self) -> str:
        return f"{'+' if self.value > 0 else ''}{format_number(self.value)}, {self.verdict}"


def estimate_at(state: RunState, name: str, step: int | None) -> Estimate | None:
    value, error = value_at(state, name, step), value_at(state, error_name(name), step)
    return None if value is None or error is None else Estimate(value, error)


def with_error(state: RunState, name: str, step: int | None = None) -> str:
    """A metric's value at `step`, and its standard error if it has one."""
    estimate = estimate_at(state, name, step)
    error = f" ± {format_number(estimate.error)}" if estimate else ""
    return format_metric(name, value_at(state, name, step)) + error


def differences(states: Sequence[RunState], name: str, step: int | None) -> list[Difference | None]:
    """Of each run's eval from the first run's."""

    def from_first(estimate: Estimate | None) -> Difference | None:
        if not (first and estimate):
            return None
        value, error = estimate.minus(first)
        return Difference(value, error, abs(value) <= NOISE_ERRORS * error + 1e-12)

    first, *others = (None if has_ended(each, step) else estimate_at(each, name, step) for each in states)
    return [None, *map(from_first, others)]


def has_ended(state: RunState, step: int | None) -> bool:
    return step is not None and step > state.step


def headline_evals(states: Sequence[RunState]) -> list[str]:
    """The reward, the widest pass@k of several samples, and the reward of each of several sources."""
    names = dict.fromkeys(name for state in states for name in state.evals)
    ks = [int(k) for name in names if (k := name.removeprefix("pass@")).isdecimal()]
    sources = sources_among(names)
    chosen = [REWARD, *([f"pass@{max(ks)}"] if max(ks, default=1) > 1 else [])]
    return [EVAL + name for name in (*chosen, *map(source_metric, sources if len(sources) > 1 else []))]
