"""The dashboard's figures: health, throughput, where a step's time goes, and what has happened."""

from __future__ import annotations

import time
from collections.abc import Sequence

from rltui.console.text import format_count, format_duration, format_number
from rltui.drawing.bars import sparkline, stacked_bar
from rltui.drawing.lines import SEVERITY, Line, fit, flow, joined, wrap
from rltui.state.metrics import REWARD, format_metric, series_of, value_at
from rltui_engine.runs.series import Series
from rltui_engine.runs.state import Alert, RunState

HEALTH = {
    "policy/ref_kl": "KL",
    "policy/entropy": "entropy",
    "policy/grad_norm": "grad norm",
    "response/tokens": "length",
    "groups/tied": "tied groups",
    "response/truncated": "cut off",
    "policy/clipped": "clipped",
    "policy/rollout_gap": "rollout gap",
    "critic/loss": "critic loss",
}
_TIMES = (
    ("generate", "█", "accent"),
    ("train", "▓", "violet"),
    ("reward", "▒", "good"),
    ("sync", "░", "orange"),
)
_SPARK_POINTS = 2000  # a sparkline shows means, which this many points give as well as all


def spark(series: Series, width: int, ink: str = "accent") -> Line:
    values = series.values[:: len(series) // _SPARK_POINTS + 1]
    return fit([(sparkline(values, width), ink)], width)


def health_rows(state: RunState, step: int | None, width: int) -> list[Line]:
    return [
        [
            (f"{label:<12}", "dim"),
            *spark(state.metrics[name], width - 20),
            (f"{format_metric(name, value_at(state.metrics[name], step)):>8}", ""),
        ]
        for name, label in HEALTH.items()
        if name in state.metrics
    ]


def throughput_rows(state: RunState, step: int | None, width: int) -> list[Line]:
    rows: list[Line] = []
    for phase, _, ink in _TIMES[:2]:
        series = series_of(state, f"throughput/{phase}")
        rate = format_count(value_at(series, step))
        rows.append(
            [(f"{phase:<9}", "dim"), *spark(series, width - 21, ink), (f"{rate:>6}", ""), (" tok/s", "dim")]
        )
    times = [
        (value_at(series_of(state, f"time/{phase}"), step) or 0, glyph, ink) for phase, glyph, ink in _TIMES
    ]
    legend = [
        fit([(glyph, ink), (f" {phase:<9}", "dim"), (format_duration(seconds), "")], (width - 1) // 2)
        for (phase, _, _), (seconds, glyph, ink) in zip(_TIMES, times, strict=True)
    ]
    total = max(value_at(series_of(state, "time/step"), step) or 0, sum(each[0] for each in times))
    return [*rows, stacked_bar(times, total, width), *flow(legend, width, " ")]


def figure_rows(state: RunState, step: int | None, width: int) -> list[Line]:
    """Throughput and health in two lines, for a narrow terminal."""

    def value(name: str) -> float | None:
        return value_at(series_of(state, name), step)

    speeds = [
        [
            (f"{phase} ", "dim"),
            (format_duration(value(f"time/{phase}")) + " ", ""),
            *spark(series_of(state, f"throughput/{phase}"), max(0, min(10, (width - 58) // 2)), ink),
            (f" {format_count(value(f'throughput/{phase}'))}", ""),
            (" tok/s", "dim"),
        ]
        for phase, _, ink in _TIMES[:2]
    ]
    health = [
        [(f"{label} ", "dim"), (format_metric(name, value(name)), "")]
        for name, label in HEALTH.items()
        if name in state.metrics
    ]
    return [joined(speeds), *flow(health, width)]


def alert_rows(alerts: Sequence[Alert], width: int) -> list[Line]:
    """The newest first."""
    rows: list[Line] = []
    for alert in reversed(alerts):
        glyph, ink = SEVERITY.get(alert.finding.severity, SEVERITY["warning"])
        rows += wrap(f"Step {alert.step:,}: {alert.finding.message}", width, lead=(f"{glyph} ", ink))
        if alert.fix:
            rows += wrap(" ".join(alert.fix), width, "accent", lead=("  → ", "dim"))
    return rows


def milestones(state: RunState) -> Line:
    """The newest checkpoint and eval."""
    found: list[tuple[float, str]] = []
    if state.checkpoints:
        found.append((state.checkpoints[-1].time, f"checkpoint {state.checkpoints[-1].step:,} saved"))
    if (evals := state.evals.get(REWARD)) and evals.last is not None:
        before = evals.at(evals.steps[-2]) if len(evals) > 1 else None
        change = "" if before is None else f" ({evals.last - before:+.3f})"
        found.append((state.eval_time, f"eval {format_number(evals.last)}{change}"))
    return joined([(f"{_clock(when)} {text}", "dim")] for when, text in sorted(found))


def _clock(when: float) -> str:
    return time.strftime("%H:%M", time.localtime(when)) if 0 < when < 1e11 else ""
