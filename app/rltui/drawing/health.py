"""The dashboard's figures: health, throughput, where a step's time goes, and what has happened."""

from __future__ import annotations

import time
from collections.abc import Sequence

from rltui.drawing import timelines
from rltui.drawing.bars import cells_of, sparkline
from rltui.drawing.glyphs import SEVERITY
from rltui.drawing.lines import Line, fit, flow, joined, wrap
from rltui.state.metrics import REWARD, format_metric, is_telling, series_of, value_at
from rltui.text import format_count, format_duration, format_number, format_share
from rltui_engine.runs.events import AlertEvent
from rltui_engine.runs.series import Series
from rltui_engine.runs.state import RunState

HEALTH = {
    "rollout/staleness": "staleness",
    "policy/ref_kl": "KL",
    "policy/teacher_kl": "teacher KL",
    "policy/entropy": "entropy",
    "policy/grad_norm": "grad norm",
    "response/tokens": "length",
    "groups/tied": "tied groups",
    "groups/dropped": "set aside",
    "response/truncated": "cut off",
    "policy/clipped": "clipped",
    "policy/rollout_gap": "rollout gap",
    "critic/loss": "critic loss",
}
_SPEEDS = ("generate", "train")
_TIMES = {"sync": "orange", "generate": "accent", "reward": "good", "train": "violet"}
_SPARK_POINTS = 2000  # a sparkline shows means, which this many points give as well as all


def spark(series: Series, width: int) -> Line:
    values = series.values[:: len(series) // _SPARK_POINTS + 1]
    return fit([(sparkline(values, width), "spark")], width)


def health_rows(state: RunState, step: int | None, width: int) -> list[Line]:
    return [
        [
            (f"{label:<12}", "dim"),
            *spark(state.metrics[name], width - 20),
            (f"{format_metric(name, value_at(state, name, step)):>8}", ""),
        ]
        for name, label in HEALTH.items()
        if is_telling(state, name)
    ]


def throughput_rows(state: RunState, step: int | None, width: int) -> list[Line]:
    """Tokens a second, then a step as a timeline with a row for each phase, or for each role."""
    rows: list[Line] = []
    for phase in _SPEEDS:
        name = f"throughput/{phase}"
        series, rate = series_of(state, name), f"{format_count(value_at(state, name, step)):>6}"
        rows.append([(f"{phase:<9}", "dim"), *spark(series, width - 21), (rate, ""), (" tok/s", "dim")])
    if waits := timelines.waits_at(state, step):
        return [*rows, *timelines.lanes(waits, width), timelines.legend(), timelines.verdict(state, step)]
    times = {phase: value_at(state, f"time/{phase}", step) or 0 for phase in _TIMES}
    total = max(value_at(state, "time/step", step) or 0, sum(times.values()))
    room, reached = width - 21, 0.0
    for phase, seconds in times.items():
        start = min(room - 1, cells_of(reached, total, room))
        reached += seconds
        length = max(0, cells_of(reached, total, room) - start)
        before, after = ("·" * start, "faint"), ("·" * (room - start - max(1, length)), "faint")
        bar = fit([before, ("━" * length or "╸", _TIMES[phase]), after], room)
        share = format_share(round(seconds / total, 2) if total else None)
        rows.append(
            [(f"{phase:<9}", "dim"), *bar, (f"{format_duration(seconds):>7}", ""), (f"{share:>5}", "dim")]
        )
    return rows


def figure_rows(state: RunState, step: int | None, width: int) -> list[Line]:
    """Throughput and health in a few lines, for a narrow terminal."""
    speeds = [
        [
            (f"{phase} ", "dim"),
            (format_duration(value_at(state, f"time/{phase}", step)) + " ", ""),
            *spark(series_of(state, f"throughput/{phase}"), max(0, min(10, (width - 58) // 2))),
            (f" {format_count(value_at(state, f'throughput/{phase}', step))}", ""),
            (" tok/s", "dim"),
        ]
        for phase in _SPEEDS
    ]
    health = [
        [(f"{label} ", "dim"), (format_metric(name, value_at(state, name, step)), "")]
        for name, label in HEALTH.items()
        if is_telling(state, name)
    ]
    if waits := timelines.waits_at(state, step):
        rates = (format_count(value_at(state, f"throughput/{phase}", step)) for phase in reversed(_SPEEDS))
        lanes = zip(timelines.lanes(waits, width - 13), rates, strict=True)
        return [
            *([*lane, (f"{rate:>7}", ""), (" tok/s", "dim")] for lane, rate in lanes),
            *flow(health, width),
        ]
    return [joined(speeds), *flow(health, width)]


def alert_rows(alerts: Sequence[AlertEvent], width: int) -> list[Line]:
    """Alerts with their fixes, the newest first."""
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
