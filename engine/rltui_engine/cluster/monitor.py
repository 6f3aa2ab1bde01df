"""Turns heartbeats into `device` and `phase` events, and notices workers that are silent or stuck."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rltui_engine.cluster.telemetry import Beat, stack_of
from rltui_engine.findings import warning
from rltui_engine.machine.limits import ProcessState
from rltui_engine.runs.events import DeviceEvent
from rltui_engine.runs.failure import Fault
from rltui_engine.runs.progress import START_PHASES, RunProgress

log = logging.getLogger(__name__)

# These report no progress, and take long for a large model on a slow disk or link.
_UNCOUNTED_PHASES = (*START_PHASES, "checkpoint")
_COLLECTIVE_FRAMES = ("distributed_c10d.py", "_functional_collectives.py", "_fsdp_collectives.py")


@dataclass(frozen=True)
class Timeouts:
    """How long the driver waits for each thing before it gives up or raises an alert, in seconds."""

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
    """Watches the workers of one timeline through their heartbeats.

    Time is what `observe` is told, so that a driver that was suspended doesn't blame its workers.
    """

    def __init__(self, progress: RunProgress, ranks: range, timeouts: Timeouts) -> None:
        self.progress, self._timeouts = progress, timeouts
        self.ranks = {rank: _Watched() for rank in ranks}
        self._lock = threading.Lock()
        self._busy: set[int] = set()
        self._phase_number = 0  # of the newest call
        self._has_news = False  # from a call that has ended
        self._last_seen = progress.phase
        self._quiet = 0.0
        self._alerted: set[str] = set()

    def begin_call(self, rank: int, phase_number: int) -> None:
        with self._lock:
            self._busy.add(rank)
            if phase_number != self._phase_number:
                self._phase_number = phase_number
                for watched in self.ranks.values():
                    watched.done = watched.tokens = 0

    def end_call(self, rank: int, done: int, tokens: int) -> None:
        with self._lock:
            self._busy.discard(rank)
            self._quiet, self._has_news = 0, True
            self.ranks[rank].done, self.ranks[rank].tokens = done, tokens
            # Samplers answer many times a second, so only the end of a phase is shown at once.
            if 0 < self.progress.phase.total <= sum(each.done for each in self.ranks.values()):
                self._show_progress()

    def observe(self, beats: Sequence[Beat | None], seconds: float) -> None:
        """Takes the newest beat of every rank of the group, `seconds` after the last time."""
        with self._lock:
            for rank in self.ranks:
                self._hear(rank, beats[rank], seconds)
            if self._busy or self._has_news:
                self._show_progress()
            if self.progress.phase is not self._last_seen:
                self._last_seen, self._quiet = self.progress.phase, 0
            self._quiet += seconds
            self._check_stall()

    def find_fault(self, state_of: Callable[[int], ProcessState]) -> Fault | None:
        """Finds a dead or frozen worker. Silence is no proof: a long call may hold the GIL."""
        for rank, watched in self.ranks.items():
            if watched.silent - watched.excused < self._timeouts.silence:
                continue
            state = state_of(rank)
            if state == "gone":
                return Fault("worker-died", "Its process is gone.", rank=rank)
            # At the start, a healthy process may also sleep: on the GPU's driver, or on a remote file.
            excusable = state == "busy" or (state == "idle" and self.progress.phase.name in START_PHASES)
            if not excusable or watched.silent > self._timeouts.busy_silence:
                return Fault("worker-frozen", f"No heartbeat for {watched.silent:.0f} s.", rank=rank)
            watched.excused = watched.silent
        return None

    def stacks(self) -> dict[int, str | None]:
        """Where each rank that is in a call stands, if it has stood there for a while."""
        return {rank: getattr(self.ranks[rank].beat, "stack", None) for rank in sorted(self._busy)}

    def _hear(self, rank: int, beat: Beat | None, seconds: float) -> None:
        watched = self.ranks[rank]
        last = watched.beat
        if beat is None or (last and beat.number == last.number):
            watched.silent += seconds
            return
        watched.beat, watched.silent, watched.excused = beat, 0, 0
        if beat.device and (last is None or beat.reading != last.reading):
            self.progress.events.emit(DeviceEvent(**beat.device, role=self.progress.role))
        # A beat can be older than the end of the last call, or than the phase.
        if beat.phase == self._phase_number and rank in self._busy:
            watched.done, watched.tokens = max(watched.done, beat.done), max(watched.tokens, beat.tokens)

    def _show_progress(self) -> None:
        watched, self._has_news = self.ranks.values(), False
        done, tokens = sum(each.done for each in watched), sum(each.tokens for each in watched)
        self.progress.advance(self._phase_number, done, tokens)

    def _check_stall(self) -> None:
        phase = self.progress.phase
        limit = self._timeouts.uncounted_stall if phase.name in _UNCOUNTED_PHASES else self._timeouts.stall
        # A side that waits is not to blame: the other raises the alert.
        if self._quiet < limit or phase.name in ("wait", *self._alerted):
            return
        self._alerted.add(phase.name)
        stacks = self.stacks()
        for rank, stack in stacks.items():
            log.warning("Stack of rank %d, with no progress in %s:\n%s", rank, phase.name, stack)
        if not stacks:
            log.warning(
                "Stack of the driver, with no progress in %s:\n%s",
                phase.name,
                stack_of(self.progress.thread),
            )
        message = (
            f"No progress in the {phase.name} phase for {_duration(self._quiet)}, on {_suspects(stacks)}. "
            "The stack is in the run's log. If it stays so, stop the run with --now and resume it."
        )
        self.progress.alert(warning("no-progress", message), step=phase.step)


def _suspects(stacks: dict[int, str | None]) -> str:
    """Names who is stuck. Ranks in a collective are only waiting for the one that isn't."""
    ranks = [rank for rank, stack in stacks.items() if not _in_collective(stack)] or list(stacks)
    return name_ranks(ranks) if ranks else "the driver"


def name_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))}"


def _in_collective(stack: str | None) -> bool:
    return any(name in (stack or "") for name in _COLLECTIVE_FRAMES)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
