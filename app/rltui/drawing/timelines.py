"""A split run's two timelines, the trainers' and the samplers', and who waits for whom."""

from __future__ import annotations

from bisect import bisect_right

from rltui.drawing.bars import stacked_bar
from rltui.drawing.glyphs import phase_words
from rltui.drawing.lines import Line, joined
from rltui.text import format_duration, format_share
from rltui_engine.runs.state import RunState
from rltui_engine.runs.waits import MOSTLY, Waits

ROLE_INKS = {"trainer": "violet", "sampler": "accent"}
VERDICT_STEPS = 4
_SYNC, _WAIT = ("═", "orange"), ("·", "faint")
_LABEL_WIDTH, _FIGURES_WIDTH = 9, 12


def samplers_now(state: RunState) -> str:
    """What samplers with workers of their own are doing, unless they take part in the trainers' sync."""
    phase = state.sampler_phase
    return f"samplers {phase_words(phase.name).short}" if phase and phase.name != "sync" else ""


def waits_at(state: RunState, step: int | None, count: int = 1) -> Waits | None:
    """Of `count` steps up to that one or the newest, if they were split. A resume may have changed that."""
    steps = state.metrics.steps
    index = len(steps) if step is None else bisect_right(steps, step)
    return Waits.of(state.metrics, steps[max(0, index - count) : index])


def lanes(waits: Waits, width: int) -> list[Line]:
    """A step from left to right, with the time for which each side worked. Only the totals are known."""
    train, generate = ("━", ROLE_INKS["trainer"]), ("━", ROLE_INKS["sampler"])
    parts = {
        "trainers": (waits.train, [(waits.trainers_wait, *_WAIT), (waits.train, *train)]),
        "samplers": (waits.generate, [(waits.generate, *generate), (waits.samplers_wait, *_WAIT)]),
    }
    rows: list[Line] = []
    for name, (worked, rest) in parts.items():
        sync = max(0.0, waits.step - sum(seconds for seconds, *_ in rest))
        bar = stacked_bar([(sync, *_SYNC), *rest], waits.step, max(0, width - _LABEL_WIDTH - _FIGURES_WIDTH))
        share = format_share(round(min(1, worked / waits.step), 2))
        figures = [(f"{format_duration(worked):>7}", ""), (f"{share:>5}", "dim")]
        rows.append([(f"{name:<{_LABEL_WIDTH}}", "dim"), *bar, *figures])
    return rows


def legend() -> Line:
    entries = [[_SYNC, (" sync", "dim")], [("━ work", "dim")], [_WAIT, (" wait", "dim")]]
    return [(" " * _LABEL_WIDTH, ""), *joined(entries, "  ")]


def verdict(state: RunState, step: int | None) -> Line:
    """Over a few steps, since samplers that run ahead work in one step and rest in the next."""
    waits = waits_at(state, step, VERDICT_STEPS) or waits_at(state, step)
    if waits is None:
        return []
    if waits.cause is None:
        return [("lately both sides are busy", "dim")]
    ink = "warn" if waits.longest > MOSTLY else ""
    return [("lately ", "dim"), (f"{waits.idle} wait {waits.longest:.0%} for {waits.cause}", ink)]
