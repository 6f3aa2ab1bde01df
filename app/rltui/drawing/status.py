"""The headers of the screens: where you are, and what a run is doing."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import PurePath

from rltui.drawing.bars import progress_bar
from rltui.drawing.glyphs import STATUS, phase_words, status_line
from rltui.drawing.lines import Line, joined, spread, width_of, wrap
from rltui.drawing.timelines import samplers_now
from rltui.state.snapshots import Snapshot
from rltui.text import format_age, format_count, whole_duration
from rltui_engine.algorithms.registry import ADVANTAGES

STALE_SECONDS = 60


def crumbs(*names: str) -> Line:
    return joined([[("rltui", "accent bold")], *([(name, "bold")] for name in names)], " › ")


def identity(algorithm: str, model: str, data: Sequence[str]) -> list[Line]:
    sources = " + ".join(dict.fromkeys(map(_data_name, data)))
    title = ADVANTAGES[algorithm].title if algorithm in ADVANTAGES else PurePath(algorithm).name
    names = (title, PurePath(model).name, sources)
    return [[(name, "dim")] for name in names if name]


def _data_name(source: str) -> str:
    if source.startswith("hf://datasets/"):
        return "/".join(source.split("/")[4:5]).partition("@")[0]
    return PurePath(source.removeprefix("builtin:")).name


def activity(run: Snapshot) -> Line:
    state = run.state
    if run.trouble:
        return [("✗ unreadable", "bad") if run.trouble == "unreadable" else (f"◌ {run.trouble}", "warn bold")]
    if run.reading is not None:
        return [(f"◌ reading step {run.reading:,}" if run.reading else "◌ reading", "dim")]
    if run.awaited:
        return [(f"◌ {run.awaited}", "warn")]
    if state.finished or state.is_queued:
        return status_line(state.status if state.finished else "queued")
    return status_line("running", phase_words(state.phase.name if state.phase else "starting").short)


def resume_rows(fix: list[str] | None, width: int) -> list[Line]:
    """What `r` would do to a failed run."""
    action = f"resumes with {shlex.join(fix)}" if fix else "resumes it as it is"
    return wrap(action, width, "bold", lead=("r ", "accent bold"))


def phase_progress(run: Snapshot, now: float) -> list[Line]:
    phase = run.state.phase
    if phase is None or not run.is_live or run.trouble:
        return []
    count = [(f"{phase.done:,}/{phase.total:,}", "")] if phase.total else []
    seconds = run.state.last_time - phase.since
    rate = [(f"{format_count(phase.tokens / seconds)} tok/s", "dim")] if phase.tokens and seconds >= 1 else []
    elapsed = [(whole_duration(max(now, run.state.last_time) - phase.since), "dim")]
    parts = [part for part in (count, elapsed, rate) if part]
    if samplers := samplers_now(run.state):
        parts.insert(1, [(samplers, "")])
    return parts


def run_header(run: Snapshot, now: float, width: int) -> Line:
    state = run.state
    step: Line = (
        [(f"{state.step:,}", "bold"), (f"/{state.total_steps:,}", "dim")] if state.total_steps else []
    )
    time: Line = []
    if state.finished:
        time = [(f"took {whole_duration(state.seconds_taken)}", "dim")]
    elif state.seconds_left is not None:
        time = [(f"{whole_duration(state.seconds_left)} left", "")]
    host: Line = [(run.address.rpartition(":")[0], "dim")]
    age: Line = []
    if state.last_time and run.reading is None:
        stale = run.is_live and not state.is_queued and now - state.last_time > STALE_SECONDS
        ago = format_age(now - state.last_time)
        age = [(f"▲ {ago}", "warn")] if stale else [(ago, "dim")]
    doing, progress = [("  ", ""), *activity(run), (" ", "")], phase_progress(run, now)
    bar = progress_bar(
        state.step, state.total_steps, max(10, width // 8), STATUS.get(state.status, ("", ""))[1]
    )
    rest = joined([time, host, age])
    right = [("step ", "dim"), *step, (" ", ""), *bar, (" ", ""), *rest] if step else rest
    name: Line = [(run.name, "bold")]
    lefts = [crumbs(run.name) + doing + joined(progress[:count]) for count in (4, 3, 2, 1)]
    if width < 110:
        right, lefts = joined([step, rest]), []
    room = width - width_of(right) - 2
    counts = (2, 1, 0) if state.sampler_phase else (1, 0)
    lefts += [name + doing + joined(progress[:count]) for count in counts]
    fitting = (each for each in lefts if width_of(each) <= room)
    left = next(fitting, None) or spread(name, doing, max(room, width_of(doing)))
    return spread(left, right, width)
