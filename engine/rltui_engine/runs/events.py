"""Appends to a run's events.jsonl. Only the driver does this, and it never waits for a viewer."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rltui_engine.runs.files import jsonable, replace_file
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.thinning import Thinner

log = logging.getLogger(__name__)

RESERVE_BYTES = 1 << 16
_TELEMETRY = ("device", "phase")


class EventWriter:
    """Thread-safe. `listeners` hear each written event, in order; they must be quick."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.listeners: list[Callable[[dict[str, Any]], None]] = []
        self._mutex = threading.RLock()
        self._thinner = Thinner()
        self._finished = False
        self._torn = folder.read(folder.events.name, -1) not in (b"", b"\n")
        # Given back just before `finished`, so that a full disk can still be reported.
        self._reserve = folder.path / ".reserve"
        folder.path.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):
            self._reserve.write_bytes(os.urandom(RESERVE_BYTES))

    def emit(self, type: str, /, **fields: Any) -> None:
        """Raises OSError if the event can't be written, unless it is only telemetry."""
        with self._mutex:
            if self._finished and type in _TELEMETRY:
                return  # a late report must not make a finished run look resumed
            event = {"type": type, "time": round(time.time(), 3), **jsonable(fields)}
            if not self._thinner.keeps(event):
                return
            if type in ("started", "finished"):
                self._finished = type == "finished"
            if type == "finished":
                self._reserve.unlink(missing_ok=True)
                for held in self._thinner.release():
                    self._publish(held)
            self._publish(event)

    def phase(self, name: str, step: int, done: int = 0, total: int = 0, tokens: int = 0) -> None:
        self.emit("phase", name=name, step=step, done=done, total=total, tokens=tokens)

    def write_samples(self, step: int, groups: Iterable[Mapping[str, Any]]) -> None:
        """One group a line, so that a viewer can fetch the first few alone."""
        path = self.folder.samples / f"step-{step:06d}.jsonl"
        self.folder.samples.mkdir(exist_ok=True)
        replace_file(path, "".join(json.dumps(jsonable(group)) + "\n" for group in groups), durable=False)
        self.emit("samples", step=step, path=str(path.relative_to(self.folder.path)))

    def _publish(self, event: dict[str, Any]) -> None:
        try:
            self._append(json.dumps(event).encode() + b"\n")
        except OSError:
            if event["type"] not in _TELEMETRY:
                raise
        for listener in list(self.listeners):
            try:
                listener(event)
            except Exception:
                log.exception("A listener failed on a %s event", event["type"])

    def _append(self, line: bytes) -> None:
        # A torn line is ended, never cut off: viewers hold offsets into the file.
        data = b"\n" + line if self._torn else line
        with self.folder.events.open("ab", buffering=0) as file:
            while data:
                data = data[file.write(data) :]
                self._torn = bool(data)
