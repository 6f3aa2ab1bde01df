"""The parent's end of one reward process."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.rewards.protocol import Call, CallFailure
from rltui_engine.rewards.reaper import SIGNALLED

_LOAD_SECONDS = 120.0
_LAST_WORDS_SECONDS = 0.5
_OWN_FOLDER = os.path.dirname(__file__)


class RewardProcess:
    """Its first reply holds the functions' signatures; each later one answers a call."""

    def __init__(self, entries: Sequence[RewardEntry], output: int) -> None:
        self._entries = entries
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115  # closed by close()
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        their_lifeline, self._lifeline = os.pipe()
        theirs = (their_requests, their_replies, their_lifeline, self._stacks.fileno())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "rltui_engine.rewards.worker", *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=theirs,
            start_new_session=True,  # so that its reaper outlives a kill of the driver's group
        )
        for descriptor in theirs[:3]:
            os.close(descriptor)
        self._requests = open(requests, "wb")  # noqa: SIM115
        self._replies = open(replies, "rb")  # noqa: SIM115
        self.pid = self._process.pid
        self.is_ready = False
        self.is_closed = False
        self._allow(max([_LOAD_SECONDS, *(entry.timeout_seconds for entry in entries)]))
        self._write(entries)

    def fileno(self) -> int:
        return self._replies.fileno()

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def memory(self) -> int:
        """Bytes in RAM, with those of the processes that the rewards started."""
        total = 0
        with suppress(psutil.Error):
            for process in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.Error):
                    total += process.memory_info().rss
        return total

    def send(self, call: Call) -> None:
        self._allow(self._entries[call.function].timeout_seconds)
        self._write(call)

    def _write(self, request: object) -> None:
        with suppress(BrokenPipeError):  # receive() will tell of its death
            self._requests.write(pickle.dumps(request))
            self._requests.flush()

    def receive(self) -> Any:
        """Call it when there is something to read. If the process has died, it is closed."""
        try:
            reply = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            return self.crashed()
        self.is_ready = True
        return reply

    def crashed(self) -> CallFailure:
        stack = self._end()
        status = self._process.returncode
        number = status - SIGNALLED if status >= 0 else -status
        is_signal = number in signal.valid_signals()
        how = f"signal {number}: {signal.strsignal(number)}" if is_signal else f"exit status {status}"
        return CallFailure("crash", f"ended its process ({how})", stack)

    def timed_out(self) -> CallFailure:
        self._process.terminate()  # it writes its stack first
        stack = self._end()
        frame = stack.partition("File ")[2].partition("\n")[0].replace('"', "")
        return CallFailure(
            "timeout", f"took more than {self._allowed:g} s" + (f", at {frame}" if frame else ""), stack
        )

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        with suppress(BrokenPipeError):
            os.write(self._lifeline, b".")
        self._process.wait()
        os.close(self._lifeline)
        for file in (self._requests, self._replies, self._stacks):
            with suppress(BrokenPipeError):
                file.close()

    def _allow(self, seconds: float) -> None:
        self._allowed = seconds
        self.deadline = time.monotonic() + seconds

    def _end(self) -> str:
        """Closes the process, and gives the user's frames of the stack that it left."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_LAST_WORDS_SECONDS)
        self._stacks.seek(0)
        lines = self._stacks.read(8000).decode(errors="replace").splitlines(keepends=True)
        self.close()
        return "".join(line for line in lines if _OWN_FOLDER not in line and "<frozen" not in line)
