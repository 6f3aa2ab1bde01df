"""How a run's state is written: always a glyph and a word, so that colour is only an extra."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath

from rltui.drawing.bars import progress_bar
from rltui.drawing.lines import Line, first_that_fits, joined, spread, width_of
from rltui.hosts.base import LOCAL, LoginNeeded
from rltui.state.watching import Watch
from rltui.text import format_age, format_count, format_duration
from rltui_engine.algorithms.registry import ADVANTAGES

STALE_SECONDS = 60

STATUS = {
    "running": ("●", "accent"),
    "completed": ("✓", "good"),
    "stopped": ("■", "dim"),
    "failed": ("✗", "bad"),
    "offline": ("?", "dim"),
}
PHASES = {
    "sync": "syncing",
    "generate": "generating",
    "reward": "scoring",
    "train": "training",
    "eval": "evaluating",
    "checkpoint": "saving",
}


def crumbs(*names: str) -> Line:
    return joined([[("rltui", "accent bold")], *([(name, "bold")] for name in names)], " › ")


def status_line(status: str, word: str = "") -> Line:
    glyph, ink = STATUS.get(status, ("?", "warn"))
    return [(f"{glyph} {word or status}", ink)]


def identity(algorithm: str, model: str, data: Sequence[str]) -> list[Line]:
    sources = " + ".join(dict.fromkeys(map(_data_name, data)))
    title = ADVANTAGES[algorithm].title if algorithm in ADVANTAGES else algorithm
    names = (title, PurePath(model).name, sources)
    return [[(name, "dim")] for name in names if name]


def _data_name(source: str) -> str:
    if source.startswith("hf://datasets/"):
        return "/".join(source.split("/")[4:5])
    return PurePath(source.removeprefix("builtin:")).name


def activity(watch: Watch) -> Line:
    state = watch.state
    if isinstance(watch.problem, LoginNeeded):
        return [("◌ login needed", "warn bold")]
    if watch.is_reconnecting:
        return [("◌ reconnecting", "warn bold")]
    if watch.problem:
        return [("✗ unreadable", "bad")]
    if not watch.loaded:
        return [("◌ reading" + f" step {watch.steps_read:,}" * bool(watch.steps_read), "dim")]
    if watch.awaited:
        return [(f"◌ {watch.awaited}", "warn")]
    if state.finished:
        return status_line(state.status)
    return status_line(
        "running", PHASES.get(state.phase.name, state.phase.name) if state.phase else "starting"
    )


def phase_progress(watch: Watch, now: float) -> list[Line]:
    phase = watch.state.phase
    if phase is None or not watch.is_live or watch.problem:
        return []
    count = [(f"{phase.done:,}/{phase.total:,}", "")] if phase.total else []
    seconds = watch.state.last_time - phase.since
    rate = [(f"{format_count(phase.tokens / seconds)} tok/s", "dim")] if phase.tokens and seconds >= 1 else []
    elapsed = [(whole_duration(max(now, watch.state.last_time) - phase.since), "dim")]
    return [part for part in (count, elapsed, rate) if part]


def run_header(watch: Watch, now: float, width: int) -> Line:
    state = watch.state
    step: Line = (
        [(f"{state.step:,}", "bold"), (f"/{state.total_steps:,}", "dim")] if state.total_steps else []
    )
    time: Line = []
    if state.finished:
        time = [(f"took {whole_duration(state.last_time - state.launch_time)}", "dim")]
    elif state.seconds_left is not None:
        time = [(f"{whole_duration(state.seconds_left)} left", "")]
    host: Line = [(watch.host.name, "dim")] if watch.host.name != LOCAL else []
    age: Line = []
    if state.last_time and watch.loaded:
        stale = watch.is_live and now - state.last_time > STALE_SECONDS
        age = [("▲ " * stale + format_age(now - state.last_time), "warn" if stale else "dim")]
    doing, progress = [("  ", ""), *activity(watch), (" ", "")], phase_progress(watch, now)
    bar = progress_bar(
        state.step, state.total_steps, max(10, width // 8), STATUS.get(state.status, ("", ""))[1]
    )
    rest = joined([time, host, age])
    right = [("step ", "dim"), *step, (" ", ""), *bar, (" ", ""), *rest] if step else rest
    name: Line = [(watch.run, "bold")]
    lefts = [crumbs(watch.run) + doing + joined(progress[:count]) for count in (3, 2, 1)]
    if width < 110:
        right, lefts = joined([step, rest]), []
    room = width - width_of(right) - 2
    left = first_that_fits([*lefts, name + doing + joined(progress[:1]), name + doing], room)
    if width_of(left) > room:
        left = spread(name, doing, max(room, width_of(doing)))
    return spread(left, right, width)


def whole_duration(seconds: float) -> str:
    return f"{max(0, round(seconds))}s" if seconds < 10 else format_duration(seconds)
