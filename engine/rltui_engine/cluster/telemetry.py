"""A worker's heartbeat. It comes from a thread of its own, so it goes on during imports and phases."""

import itertools
import logging
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rltui_engine.cluster.base import Progress
from rltui_engine.machine.limits import host_memory
from rltui_engine.machine.meters import Meter

BEAT_SECONDS = 0.5
BEATS_PER_READING = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Beat:
    """One heartbeat. `phase` numbers the phase of `done` and `tokens`; `reading` numbers `device`."""

    number: int
    phase: int
    done: int
    tokens: int
    reading: int
    device: dict[str, Any] | None
    stack: str | None


class Telemetry:
    """Publishes beats. They carry the worker's stack once it has not advanced for `stack_seconds`."""

    def __init__(
        self,
        rank: int,
        meter: Meter,
        progress: Progress,
        publish: Callable[[Beat], None],
        stack_seconds: float = 60,
    ) -> None:
        self._identity = {"rank": rank, "host": socket.gethostname(), "pid": os.getpid()}
        self._meter, self._progress, self._publish = meter, progress, publish
        self._stack_seconds = stack_seconds
        self._watched = threading.get_ident()
        self._phase = 0
        self._stack: str | None = None
        self._position, self._since = (0, 0, 0), time.monotonic()
        self._complaints: set[str] = set()
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="telemetry", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def enter_phase(self, phase: int) -> None:
        if phase != self._phase:
            self._progress.reset()
            self._phase = phase

    def read_device(self) -> dict[str, Any]:
        """The fields of a `device` event."""
        used, total = host_memory()
        host = {"host_used_bytes": used, "host_total_bytes": total}
        return self._identity | self._meter.read() | host | {"kv_cache_used": self._progress.kv_cache_used}

    def _run(self) -> None:
        device = None
        for number in itertools.count():
            reading, between = divmod(number, BEATS_PER_READING)
            if not between:
                device = self._attempt(self.read_device)
            position = (self._phase, self._progress.done, self._progress.tokens)
            self._attempt(self._publish, Beat(number, *position, reading, device, self._stack_at(position)))
            if self._stopped.wait(BEAT_SECONDS):
                return

    def _stack_at(self, position: tuple[int, int, int]) -> str | None:
        now = time.monotonic()
        if position != self._position:
            self._position, self._since, self._stack = position, now, None
        elif now - self._since > self._stack_seconds:
            self._since = now
            self._stack = stack_of(self._watched)
        return self._stack

    def _attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        """Runs `action` and survives it: if this thread ended, a healthy worker would be taken for frozen."""
        try:
            return action(*args)
        except Exception as problem:
            if type(problem).__name__ not in self._complaints:
                self._complaints.add(type(problem).__name__)
                log.warning("Telemetry failed", exc_info=True)
            return None


def stack_of(thread: int) -> str | None:
    # Documented despite its underscore, and the only way to read another thread's stack as text.
    frame = sys._current_frames().get(thread)  # noqa: SLF001
    return "".join(traceback.format_stack(frame)) if frame else None
