"""Appends to a run's events.jsonl. Only the driver does this, and it never waits for a viewer."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref

from rltui_engine.records import encode
from rltui_engine.runs.events import DeviceEvent, Event, FinishedEvent, PhaseEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.thinning import Thinner

RESERVE_FILE = ".reserve"
RESERVE_BYTES = 1 << 16


class EventWriter:
    """Writes one launch's events, from any thread, and nothing after `finished`, whatever still runs."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._mutex = threading.Lock()
        self._thinner = Thinner()
        self._finished = False
        self._torn = folder.read(folder.events.name, -1) not in (b"", b"\n")
        folder.path.mkdir(parents=True, exist_ok=True)
        self._first_path, self._anchor = folder.path, os.open(folder.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._anchor)
        # Given back just before `finished`, so that a full disk can still be reported.
        with contextlib.suppress(OSError):
            (folder.path / RESERVE_FILE).write_bytes(os.urandom(RESERVE_BYTES))

    def follow_folder(self) -> bool:
        """Returns whether the folder has left its place. If it was renamed, `folder` goes with it."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self._anchor), os.stat(self.folder.path)):
                return self.folder.path != self._first_path
        with contextlib.suppress(OSError):
            self.folder.point_at(os.path.realpath(f"/proc/self/fd/{self._anchor}", strict=True))
        return True

    def emit(self, event: Event) -> None:
        """Raises OSError if the event can't be written, unless it is only telemetry."""
        with self._mutex:
            if self._finished or not self._thinner.keeps(event):
                return
            self.follow_folder()
            if isinstance(event, FinishedEvent):
                self._finished = True
                (self.folder.path / RESERVE_FILE).unlink(missing_ok=True)
                for held in self._thinner.release():
                    self._write(held)
            self._write(event)

    def _write(self, event: Event) -> None:
        try:
            self._append(encode(event).encode() + b"\n")
        except OSError:
            if not isinstance(event, DeviceEvent | PhaseEvent):
                raise

    def _append(self, line: bytes) -> None:
        # A torn line is ended, never cut off: viewers hold offsets into the file.
        data = b"\n" + line if self._torn else line
        with self.folder.events.open("ab", buffering=0) as file:
            while data:
                data = data[file.write(data) :]
                self._torn = bool(data)
