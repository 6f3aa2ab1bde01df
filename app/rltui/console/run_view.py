"""Shows a run's events without a dashboard: as lines to read, or as JSON."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Sequence
from typing import Protocol

from rltui.console import run_lines
from rltui.console.status_line import StatusLine
from rltui.text import format_duration, plain
from rltui_engine.runs.files import jsonable
from rltui_engine.runs.state import Event, RunState

BACKLOG_STEPS = 20  # how many earlier steps a terminal shows on attaching
QUIET_SECONDS = 30  # a log hears of a long phase this often
STALE_SECONDS = 30


class RunView(Protocol):
    state: RunState

    def show(self, events: Sequence[Event], caught_up: bool) -> None: ...

    def say(self, text: str) -> None:
        """Something about the viewer, not the run."""

    def close(self, ended: bool) -> None: ...


class JsonView:
    def __init__(self) -> None:
        self.state = RunState()

    def show(self, events: Sequence[Event], caught_up: bool) -> None:
        self.state.apply_all(event for event in events if event["type"] in ("started", "phase", "finished"))
        sys.stdout.writelines(json.dumps(jsonable(event)) + "\n" for event in events)
        sys.stdout.flush()

    def say(self, text: str) -> None:
        print(plain(text), file=sys.stderr, flush=True)

    def close(self, ended: bool) -> None:
        pass


class TextView:
    def __init__(self, address: str) -> None:
        self.state = RunState()
        self._address = address
        self._line = StatusLine(sys.stdout)
        self._style = self._line.style
        self._waiting: list[tuple[str, str]] = []  # lines not yet printed, with their events' types
        self._in_backlog = True
        self._last_phase = ""
        self._spoke = 0.0  # by the run's clock, which may not be ours
        self._heard = time.monotonic()

    def show(self, events: Sequence[Event], caught_up: bool) -> None:
        for event in events:
            revision = self.state.revision
            self.state.apply(event)
            if self.state.revision != revision and (lines := self._lines_for(event["type"])):
                self._waiting += [(event["type"], line) for line in lines]
                self._spoke = self.state.last_time
        if events:
            self._heard = time.monotonic()
        if caught_up or not self._style.is_terminal:
            self._flush()
            self._line.show(self._status())

    def say(self, text: str) -> None:
        self._line.show("")
        print(self._style.paint(self._style.wrap(text, "· "), "dim"), file=sys.stderr, flush=True)

    def close(self, ended: bool) -> None:
        self._line.show("")
        if ended:
            self._line.print(*run_lines.next_steps(self.state, self._address, self._style))

    def _lines_for(self, kind: str) -> list[str]:
        state, style = self.state, self._style
        match kind:
            case "started":
                return [run_lines.start_line(state, style)]
            case "step":
                return [run_lines.step_line(state, style)]
            case "eval":
                return [run_lines.eval_line(state, style)]
            case "alert":
                return run_lines.alert_lines(state.alerts[-1], style)
            case "checkpoint":
                return [style.paint(f"saved a checkpoint at step {state.checkpoints[-1].step}", "dim")]
            case "finished":
                return ["", *run_lines.ending_lines(state, style)]
        return [] if style.is_terminal else self._progress_for_log()

    def _progress_for_log(self) -> list[str]:
        phase, now = self.state.phase, self.state.last_time
        if phase is None:
            return []
        begins = phase.name != self._last_phase and phase.name in ("starting", "loading")
        self._last_phase = phase.name
        if begins or now - max(self._spoke, phase.since) >= QUIET_SECONDS:
            return [run_lines.progress(phase, now, bar=False)]
        return []

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        steps = [index for index, (kind, _) in enumerate(waiting) if kind == "step"]
        if self._in_backlog and self._style.is_terminal and len(steps) > BACKLOG_STEPS + 1:
            cut = steps[-BACKLOG_STEPS]
            notable = [each for each in waiting[:cut] if each[0] in ("started", "alert")]
            skipped = f"… {len(steps) - BACKLOG_STEPS:,} earlier steps; `rltui metrics` lists them all"
            waiting = [*notable, ("", self._style.paint(skipped, "dim")), *waiting[cut:]]
        self._in_backlog = False
        self._line.print(*(line for _, line in waiting))

    def _status(self) -> str:
        state, silence = self.state, time.monotonic() - self._heard
        if state.finished:
            return ""
        parts = [
            run_lines.progress(state.phase, state.last_time + silence, bar=True)
            if state.phase
            else "starting"
        ]
        if silence > STALE_SECONDS:
            parts.append(f"no word for {format_duration(silence)}")
        elif state.seconds_left is not None:
            parts.append(f"{format_duration(state.seconds_left)} left")
        return " · ".join(parts)
