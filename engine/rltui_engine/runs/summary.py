"""One line about each run, in a time that does not grow with the run's length."""

from __future__ import annotations

import dataclasses
import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field

from rltui_engine.config.secrets import masked_override
from rltui_engine.findings import Refusal
from rltui_engine.runs.events import parse_events
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.follow import driver_died
from rltui_engine.runs.info import QUEUED
from rltui_engine.runs.series import Series
from rltui_engine.runs.state import RunState

HISTORY_POINTS = 60
READ_WHOLE_BYTES = 1 << 18
TAIL_BYTES = 1 << 16
PROBES = 120
_METRICS, _STARTED = b'"metrics"', b'"total_steps"'  # only step and eval events have one, `started` the other


@dataclass
class RunSummary:
    name: str
    status: str  # queued, running, completed, stopped or failed; unreadable if it is too new or forbidden
    step: int = 0
    pid: int | None = None  # the driver's, while it lives
    total_steps: int = 0
    phase: str | None = None
    reward: float | None = None  # of the newest step
    rewards: list[float] = field(default_factory=list)  # the whole run, in at most HISTORY_POINTS
    eval_reward: float | None = None
    seconds_left: float | None = None
    model: str = ""
    algorithm: str = ""
    data: list[str] = field(default_factory=list)
    source: str = ""  # the preset or file that it came from
    description: str = ""
    overrides: list[str] = field(default_factory=list)  # what was set on top of the source
    launched: float = 0.0  # when it was last started or resumed
    updated: float = 0.0  # the time of the newest event
    code: str | None = None  # these three say why it failed
    message: str | None = None
    fix: list[str] | None = None
    path: str = ""
    parent: str | None = None  # the run that it was forked from, and the step
    forked_at: int | None = None
    sweep: str | None = None

    @property
    def is_live(self) -> bool:
        return self.status in ("running", QUEUED)


def summarize(folder: RunFolder) -> RunSummary:
    summary = RunSummary(folder.name, "unreadable", launched=folder.launched(), path=str(folder.path))
    try:
        info = folder.info()
        live = folder.is_live()  # asked first: a driver that is gone has written all that it will
        state = recorded_state(folder)
        driver = folder.driver()
    except (Refusal, OSError) as problem:
        return dataclasses.replace(summary, code="unreadable", message=str(problem))
    if not live and not state.finished:
        state.apply(driver_died(state.step, state.phase, state.last_time))
    about = {key: value for key in _ABOUT if (value := getattr(info, key))}
    about["overrides"] = list(map(masked_override, info.overrides))  # the first release stored them as typed
    about |= {"parent": info.parent, "forked_at": info.forked_at, "sweep": info.sweep}
    if (failure := state.failure) and not live:
        about |= {"code": failure.code, "message": failure.message, "fix": failure.fix}
    return dataclasses.replace(
        summary,
        status=(QUEUED if state.is_queued else "running") if live else state.status,
        step=state.step,
        pid=(driver.pid if driver else state.pid) if live else None,
        total_steps=state.total_steps,
        phase=state.phase.name if state.phase else None,
        reward=state.metrics.latest("reward/mean"),
        rewards=_history(state.metrics.get("reward/mean", Series())),
        eval_reward=state.evals.latest("reward/mean"),
        seconds_left=state.seconds_left,
        updated=state.last_time or summary.launched,
        **about,
    )


_ABOUT = ("model", "algorithm", "data", "source", "description")


def _history(series: Series) -> list[float]:
    points = [point for point in zip(series.steps, series.values, strict=True) if math.isfinite(point[1])]
    bins: dict[int, list[float]] = {}
    for step, value in points:
        bins.setdefault((step - 1) * HISTORY_POINTS // max(1, points[-1][0]), []).append(value)
    return [round(sum(value / len(values) for value in values), 6) for values in bins.values()]


def recorded_state(folder: RunFolder) -> RunState:
    """Exact about where the run stands now; of a long run's past it holds only a sample."""
    launch_offset = folder.info().last_launch.offset
    if folder.events_size() <= READ_WHOLE_BYTES:
        data = folder.read(folder.events.name)
    else:
        with folder.events.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as events:
            tail = events.rfind(b"\n", 0, len(events) - TAIL_BYTES) + 1
            starts = {events.rfind(b"\n", 0, at) + 1 for at in _landmarks(events, tail, launch_offset)}
            lines = [
                events[start : events.find(b"\n", start) + 1] for start in sorted(starts) if start < tail
            ]
            data = b"".join(lines) + events[tail:]
    state = RunState()
    state.apply_all(parse_events(data.rpartition(b"\n")[0]))
    return state


def _landmarks(events: mmap.mmap, tail: int, launch_offset: int | None) -> Iterator[int]:
    """A position in the newest `started`, in steps spread over the file, and in the last before `tail`."""
    started = -1 if launch_offset is None else events.find(_STARTED, launch_offset)
    found = [started if started >= 0 else events.rfind(_STARTED)]
    stride = tail // PROBES + 1
    found += [events.find(_METRICS, start, start + stride) for start in range(0, tail, stride)]
    end = tail
    for _ in range(3):  # a step, with an eval on either side of it at worst
        end = events.rfind(_METRICS, 0, max(end, 0))
        found.append(end)
    found.append(events.rfind(b'"eval",', max(0, tail - (1 << 22)), tail))
    return (at for at in found if at >= 0)
