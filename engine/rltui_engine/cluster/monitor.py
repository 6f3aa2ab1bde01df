"""Turns heartbeats into `device` and `phase` events, and notices workers that are silent or stuck."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rltui_engine.cluster.telemetry import Beat, stack_of
from rltui_engine.findings import warning
from rltui_engine.machine.limits import ProcessState
from rltui_engine.runs.failure import Fault

if TYPE_CHECKING:
    from rltui_engine.runs.events import EventWriter

log = logging.getLogger(__name__)

_START_PHASES = ("starting", "loading")
# These report no progress, and take long for a large model on a slow disk or link.
_UNCOUNTED_PHASES = (*_START_PHASES, "checkpoint")
_COLLECTIVE_FRAMES = ("distributed_c10d.py", "_functional_collectives.py", "_fsdp_collectives.py")


@dataclass(frozen=True)
class Patience:
    """How long to wait, in seconds."""

    placement: float = 120
    process_start: float = 300
    probe: float = 120
    silence: float = 12
    busy_silence: float = 900
    stall: float = 300
    uncounted_stall: float = 1200


@dataclass
class _Watched:
    beat: Beat | None = None
    silent: float = 0
    excused: float = 0
    done: int = 0
    tokens: int = 0


class Monitor:
    """Time is what `observe` is told, so that a driver that was suspended doesn't blame its workers."""

    def __init__(self, events: EventWriter, size: int, patience: Patience) -> None:
        self._events, self._patience = events, patience
        self._ranks = [_Watched() for _ in range(size)]
        self._lock = threading.Lock()
        self._busy: set[int] = set()
        self._caller = threading.get_ident()
        self._heading = ("starting", 0, 0)
        self._shown = (0, 0)
        self._latest: dict[str, Any] = {"name": "starting", "step": 0}
        self._quiet = 0.0
        self._alerted: set[str] = set()
        self.phase_number = 0
        events.listeners.append(self._note_event)

    @property
    def phase(self) -> str:
        return self._latest["name"]

    @property
    def step(self) -> int:
        return self._latest["step"]

    def close(self) -> None:
        self._events.listeners.remove(self._note_event)

    def set_phase(self, name: str, step: int, total: int) -> None:
        with self._lock:
            self.phase_number += 1
            self._heading, self._shown = (name, step, total), (0, 0)
            for rank in self._ranks:
                rank.done = rank.tokens = 0
            self._caller = threading.get_ident()
            self._events.phase(name, step, total=total)

    def begin_call(self, ranks: int) -> None:
        with self._lock:
            self._busy = set(range(ranks))

    def end_call(self, rank: int, done: int, tokens: int) -> None:
        with self._lock:
            self._busy.discard(rank)
            self._quiet = 0
            self._ranks[rank].done, self._ranks[rank].tokens = done, tokens
            if not self._busy:
                self._show_progress()

    def observe(self, beats: Sequence[Beat | None], seconds: float) -> None:
        """Takes each rank's newest beat, `seconds` after the last time."""
        with self._lock:
            for rank, beat in enumerate(beats):
                self._hear(rank, beat, seconds)
            if self._busy:
                self._show_progress()
            self._quiet += seconds
            self._check_stall()

    def find_fault(self, state_of: Callable[[int], ProcessState]) -> Fault | None:
        """A silent worker may only be in a long call that holds the GIL, so its process is looked at."""
        for rank, watched in enumerate(self._ranks):
            if watched.silent - watched.excused < self._patience.silence:
                continue
            state = state_of(rank)
            if state == "gone":
                return Fault("worker-died", "Its process is gone.", rank=rank)
            # At the start, a healthy process may also sleep: on the GPU's driver, or on a remote file.
            excusable = state == "busy" or (state == "idle" and self.phase in _START_PHASES)
            if not excusable or watched.silent > self._patience.busy_silence:
                return Fault("worker-frozen", f"No heartbeat for {watched.silent:.0f} s.", rank=rank)
            watched.excused = watched.silent
        return None

    def _note_event(self, event: dict[str, Any]) -> None:
        """The loop announces the phases that run in the driver without telling the group."""
        if event["type"] == "phase":
            self._latest, self._quiet = event, 0

    def _hear(self, rank: int, beat: Beat | None, seconds: float) -> None:
        watched = self._ranks[rank]
        last = watched.beat
        if beat is None or (last and beat.number == last.number):
            watched.silent += seconds
            return
        watched.beat, watched.silent, watched.excused = beat, 0, 0
        if beat.device and (last is None or beat.reading != last.reading):
            self._events.emit("device", **beat.device)
        # A beat can be older than the end of the last call, or than the phase.
        if beat.phase == self.phase_number and rank in self._busy:
            watched.done, watched.tokens = max(watched.done, beat.done), max(watched.tokens, beat.tokens)

    def _show_progress(self) -> None:
        progress = (sum(r.done for r in self._ranks), sum(r.tokens for r in self._ranks))
        if progress != self._shown:
            self._shown, self._quiet = progress, 0
            name, step, total = self._heading
            self._events.phase(name, step, done=progress[0], total=total, tokens=progress[1])

    def _check_stall(self) -> None:
        limit = self._patience.uncounted_stall if self.phase in _UNCOUNTED_PHASES else self._patience.stall
        if self._quiet < limit or self.phase in self._alerted:
            return
        self._alerted.add(self.phase)
        stacks = {rank: getattr(self._ranks[rank].beat, "stack", None) for rank in sorted(self._busy)}
        for rank, stack in stacks.items():
            log.warning("Stack of rank %d, with no progress in %s:\n%s", rank, self.phase, stack)
        if not stacks:
            log.warning(
                "Stack of the driver, with no progress in %s:\n%s", self.phase, stack_of(self._caller)
            )
        message = (
            f"No progress in the {self.phase} phase for {_duration(self._quiet)}, on {_suspects(stacks)}. "
            "The stack is in the run's log. If it stays so, stop the run with --now and resume it."
        )
        finding = warning("no-progress", message)
        self._events.emit("alert", **finding.to_json(), step=self.step, fix=None)


def _suspects(stacks: dict[int, str | None]) -> str:
    """Ranks in a collective are only waiting for the one that isn't."""
    ranks = [rank for rank, stack in stacks.items() if not _in_collective(stack)] or list(stacks)
    if not ranks:
        return "the driver"
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))}"


def _in_collective(stack: str | None) -> bool:
    return any(name in (stack or "") for name in _COLLECTIVE_FRAMES)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
