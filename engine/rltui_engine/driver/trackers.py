"""Gives each tracker a process that follows the run's events, so that none can stop or stall the run."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from rltui_engine.findings import warning
from rltui_engine.runs.failure import last_error
from rltui_engine.runs.progress import RunProgress

TRACKER_COMMAND = [sys.executable, "-P", "-m", "rltui_engine.driver.tracking"]
FLUSH_SECONDS = 20.0
FLUSH_SECONDS_AFTER_FAILURE = 5.0


class Trackers:
    def __init__(self, progress: RunProgress) -> None:
        self._progress = progress
        self._processes: list[_TrackerProcess] = []

    def start(self, names: Sequence[str]) -> None:
        self._processes = [_TrackerProcess(name, self._progress) for name in dict.fromkeys(names)]

    def close(self, succeeded: bool) -> None:
        deadline = time.monotonic() + (FLUSH_SECONDS if succeeded else FLUSH_SECONDS_AFTER_FAILURE)
        for tracker in self._processes:
            tracker.tell_end(succeeded)
        for tracker in self._processes:
            tracker.wait(deadline)


class _TrackerProcess:
    def __init__(self, name: str, progress: RunProgress) -> None:
        self._name, self._progress = name, progress
        self._folder = folder = progress.events.folder
        self._log = f"logs/{name}.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._late = False
        self._watcher = threading.Thread(target=self._watch, name=f"watch-{name}", daemon=True)
        try:
            folder.logs.mkdir(exist_ok=True)
            with (folder.path / self._log).open("ab") as log:
                command = [*TRACKER_COMMAND, name, str(folder.path), str(folder.events_size())]
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=log, stderr=log, bufsize=0
                )
        except OSError as problem:
            self._report(str(problem))
        self._watcher.start()

    def tell_end(self, succeeded: bool) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(OSError), self._process.stdin as pipe:
                pipe.write(b"done" if succeeded else b"")

    def wait(self, deadline: float) -> None:
        self._watcher.join(max(0.0, deadline - time.monotonic()))
        if self._process and self._watcher.is_alive():
            self._late = True
            self._process.kill()
            self._watcher.join()

    def _watch(self) -> None:
        if self._process and self._process.wait() != 0:
            output = self._folder.read(self._log, -8192).decode(errors="replace")
            self._report("it did not finish writing in time" if self._late else last_error(output))

    def _report(self, cause: str) -> None:
        message = (
            f"The {self._name} tracker stopped: {cause.rstrip('.')}. Training is not affected, and "
            f"`rltui metrics` has every figure. More is in {self._log}."
        )
        with contextlib.suppress(OSError):
            self._progress.alert(warning("tracker-failed", message, "log.trackers"))
