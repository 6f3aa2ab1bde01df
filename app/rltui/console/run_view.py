"""Shows a run's events without a dashboard: as lines to read, or as JSON."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence

from rltui.console import run_lines
from rltui.console.printer import REMARK, Printer
from rltui.drawing.lines import Line, joined
from rltui.drawing.timelines import samplers_now
from rltui.text import format_duration, plain
from rltui_engine.records import decode_lines, encode
from rltui_engine.runs.events import (
    AlertEvent,
    CheckpointEvent,
    DeviceEvent,
    EvalEvent,
    Event,
    FinishedEvent,
    StartedEvent,
    StepEvent,
)
from rltui_engine.runs.state import RunState

BACKLOG_STEPS = 20  # how many earlier steps a terminal shows on attaching
QUIET_SECONDS = 30  # a log hears of a long phase this often
STALE_SECONDS = 30


class JsonView:
    """Prints the events as they are written, with any that only a newer rltui knows."""

    def __init__(self, **more: str) -> None:
        self.state = RunState()
        self._more = more  # fields to add to each

    def show(self, events: Sequence[Event], caught_up: bool, lines: bytes) -> None:
        self.state.apply_all(events)
        sys.stdout.writelines(encode(event | self._more) + "\n" for event in decode_lines(lines, dict))
        sys.stdout.flush()

    def say(self, text: str) -> None:
        print(plain(text), file=sys.stderr, flush=True)

    def close(self, ended: bool) -> None:
        pass


class TextView:
    """Prints a line for each step, eval and alert, above a status line."""

    def __init__(self, address: str) -> None:
        self.state = RunState()
        self._address = address
        self._out = Printer(sys.stdout)
        self._waiting: list[tuple[Event | None, Line]] = []  # lines not yet printed, with their events
        self._in_backlog = True
        self._last_phase = ""
        self._roles_said_for: float | None = None  # the launch, by its time
        self._spoke = 0.0  # by the run's clock, which may not be ours
        self._heard = time.monotonic()

    def show(self, events: Sequence[Event], caught_up: bool, lines: bytes = b"") -> None:
        for event in events:
            self.state.apply(event)
            if said := self._lines_for(event):
                self._waiting += [(event, line) for line in said]
                self._spoke = self.state.last_time
        if events:
            self._heard = time.monotonic()
        if caught_up or not self._out.is_terminal:
            self._flush()
            self._out.show_status(self._status())

    def say(self, text: str) -> None:
        """Tells of something about the viewer, not the run."""
        self._out.show_status("")
        Printer(sys.stderr).print(*self._out.paragraph(text, REMARK, "dim"))

    def close(self, ended: bool) -> None:
        self._out.show_status("")
        if ended:
            self._out.print(*run_lines.next_steps(self.state, self._address, self._out.width))

    def _lines_for(self, event: Event) -> list[Line]:
        state, out = self.state, self._out
        match event:
            case StartedEvent():
                return [run_lines.start_line(state)]
            case DeviceEvent(role=str()) if self._roles_said_for != state.launch_time:
                if roles := run_lines.roles_line(state):
                    self._roles_said_for = state.launch_time
                    return [roles]
            case StepEvent():
                return [run_lines.step_line(state, out)]
            case EvalEvent():
                return run_lines.eval_lines(state, out)
            case AlertEvent():
                return run_lines.alert_lines(event, out)
            case CheckpointEvent():
                return [[(f"saved a checkpoint at step {event.step}", "dim")]]
            case FinishedEvent():
                return [[], *run_lines.ending_lines(state, out)]
        return [] if out.is_terminal else self._progress_for_log()

    def _progress_for_log(self) -> list[Line]:
        phase, now = self.state.phase, self.state.last_time
        if phase is None:
            return []
        begins = phase.name != self._last_phase and phase.name in ("starting", "loading")
        self._last_phase = phase.name
        if begins or now - max(self._spoke, phase.since) >= QUIET_SECONDS:
            parts = (run_lines.progress(phase, now, bar=False), samplers_now(self.state))
            return [joined([(part, "")] for part in parts)]
        return []

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        steps = [index for index, (event, _) in enumerate(waiting) if isinstance(event, StepEvent)]
        if self._in_backlog and self._out.is_terminal and len(steps) > BACKLOG_STEPS + 1:
            cut = steps[-BACKLOG_STEPS]
            notable = [each for each in waiting[:cut] if isinstance(each[0], StartedEvent | AlertEvent)]
            skipped = f"… {len(steps) - BACKLOG_STEPS:,} earlier steps; `rltui metrics` lists them all"
            waiting = [*notable, (None, [(skipped, "dim")]), *waiting[cut:]]
        self._in_backlog = False
        self._out.print(*(line for _, line in waiting))

    def _status(self) -> str:
        state, silence = self.state, time.monotonic() - self._heard
        if state.finished:
            return ""
        parts = [
            run_lines.progress(state.phase, state.last_time + silence, bar=True)
            if state.phase
            else "starting"
        ]
        parts += filter(None, [samplers_now(state)])
        if silence > STALE_SECONDS:
            parts.append(f"no word for {format_duration(silence)}")
        elif state.seconds_left is not None:
            parts.append(f"{format_duration(state.seconds_left)} left")
        return " · ".join(parts)
