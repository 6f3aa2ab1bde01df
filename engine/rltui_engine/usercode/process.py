"""The parent's end of one process for users' code."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import psutil

from rltui_engine.usercode.activity import ActivityFile
from rltui_engine.usercode.failures import ENGINE_FOLDER
from rltui_engine.usercode.protocol import Callee, CallFailure
from rltui_engine.usercode.reaper import SIGNALLED

_LOAD_SECONDS = 120.0
_LAST_WORDS_SECONDS = 0.5
_GRACE_SECONDS = 1.0  # an event loop that is not stuck reports a timeout itself


@dataclass(eq=False)
class Seat:
    """Keeps a series of calls in the process that took the first, for the state that they leave there."""

    process: Process | None = None
    is_suspect: bool = False  # its call may be what stopped that process
    is_left: bool = False  # for its user to set after the last call


@dataclass(eq=False)
class Job:
    """A call, from when it is made up until it has its reply."""

    callee: int
    make: Callable[[], Any]
    rank: tuple[int, ...]
    seat: Seat | None
    is_suspect: bool  # of having stopped a process that it shared; it is called again, alone
    made: float = field(default_factory=time.monotonic)
    overlaps: bool = False
    reply: Future[Any] = field(default_factory=Future)

    @cached_property
    def request(self) -> Any:
        return self.make()

    @property
    def shares(self) -> bool:
        return self.overlaps and not self.is_suspect

    @property
    def process(self) -> Process | None:
        """The one that it has to go to."""
        return self.seat.process if self.seat else None

    def __lt__(self, other: Job) -> bool:
        return (self.rank, self.made) < (other.rank, other.made)

    def finish(self, reply: Any) -> None:
        with suppress(InvalidStateError):  # it was cancelled
            self.reply.set_result(reply)


class Process:
    """Its first reply holds the callees' signatures; each later one answers a call."""

    def __init__(self, callees: Sequence[Callee], output: int) -> None:
        self._callees = callees
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115  # closed by close()
        activity = tempfile.TemporaryFile()  # noqa: SIM115
        self.activity = ActivityFile(activity.fileno())
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        their_lifeline, self._lifeline = os.pipe()
        theirs = (their_requests, their_replies, their_lifeline, self._stacks.fileno(), activity.fileno())
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "rltui_engine.usercode.worker", *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=theirs,
            start_new_session=True,  # so that its reaper outlives a kill of the driver's group
        )
        for descriptor in theirs[:3]:
            os.close(descriptor)
        activity.close()
        self._requests, self._replies = Connection(requests), Connection(replies)
        self._writer = ThreadPoolExecutor(1)  # a stuck process doesn't read, and its pipe fills
        self._numbers = count(1)
        self._allowed = self.busy_since = 0.0
        self.jobs: dict[int, Job] = {}  # those in flight, by number
        self.seats: set[Seat] = set()
        self.is_saturated = False
        self.is_shared = False  # by several calls, since it was last idle
        self.is_spent = False  # a call that timed out may still run in it, so it serves only its seats
        self.pid = self._process.pid
        self.is_ready = False
        self.is_closed = False
        self._allow(max([_LOAD_SECONDS, *(callee.timeout_seconds for callee in callees)]))
        self._write(callees)

    def fileno(self) -> int:
        return self._replies.fileno()

    @property
    def deadline(self) -> float:
        if any(job.overlaps for job in self.jobs.values()):
            return max(self.busy_since, self.activity.read().since) + self._allowed + _GRACE_SECONDS
        return self.busy_since + self._allowed

    def has_room_for(self, job: Job) -> bool:
        return not self.jobs or (job.shares and next(iter(self.jobs.values())).shares)

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def memory(self) -> int:
        """Bytes in RAM, with those of the processes that users' code started."""
        total = 0
        with suppress(psutil.Error):
            for process in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.Error):
                    total += process.memory_info().rss
        return total

    def send(self, job: Job) -> None:
        timeout = self._callees[job.callee].timeout_seconds
        self.is_shared = bool(self.jobs)
        if self.is_shared:
            self._allowed = max(self._allowed, timeout)
        else:
            self._allow(timeout)
        self.jobs[number := next(self._numbers)] = job
        if job.seat:
            job.seat.process = self
            self.seats.add(job.seat)
        self._write((number, job.callee, job.request))

    def _write(self, request: object) -> None:
        self._writer.submit(self._requests.send_bytes, pickle.dumps(request))  # receive() tells of a death

    def receive(self) -> Any:
        """Call it when there is something to read. If the process has died, it is closed."""
        try:
            reply = self._replies.recv()
        except (EOFError, OSError, pickle.UnpicklingError):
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
        self._writer.shutdown(cancel_futures=True)
        for file in (self._requests, self._replies, self._stacks):
            file.close()

    def _allow(self, seconds: float) -> None:
        self._allowed, self.busy_since = seconds, time.monotonic()

    def _end(self) -> str:
        """Closes the process, and gives the user's frames of the stack that it left."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_LAST_WORDS_SECONDS)
        self._stacks.seek(0)
        lines = self._stacks.read(8000).decode(errors="replace").splitlines(keepends=True)
        self.close()
        return "".join(line for line in lines if ENGINE_FOLDER not in line and "<frozen" not in line)
