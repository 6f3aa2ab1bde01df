"""Hands calls to reward processes, and replaces those that hang or die."""

from __future__ import annotations

import heapq
import os
import selectors
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from rltui_engine.config.schema import RewardConfig
from rltui_engine.machine.limits import host_memory
from rltui_engine.rewards.process import Job, RewardProcess
from rltui_engine.rewards.protocol import Answer, Call, CallFailure, Result, Signature

_GROW_AFTER_SECONDS = 2.0
_LOOK_EVERY_SECONDS = 0.25
_FAILED_STARTS = 3


class CannotStart(Exception):
    def __init__(self, failure: CallFailure) -> None:
        super().__init__(failure.summary)
        self.failure = failure


class ProcessPool:
    """Runs reward calls. Each process costs memory, so more start only once calls have to wait.

    A thread of its own tends the processes, so any thread or event loop may submit calls.
    """

    def __init__(
        self, reward: RewardConfig, size: int = 1, most: int = 1, output: int = subprocess.DEVNULL
    ) -> None:
        self._entries, self._concurrency = reward.entries, reward.concurrency
        self._start = lambda: RewardProcess(self._entries, output)
        self._most = most
        self._size = size
        self._processes = [self._start() for _ in range(size)]
        self._failed_starts = 0
        # Heaps of the calls that wait, by function and by whether they can share a process.
        self._queues: defaultdict[tuple[int, bool], list[Job]] = defaultdict(list)
        self._times: dict[int, tuple[float, float]] = {}
        self._lock = threading.Lock()  # for `_submitted` and `_end`
        self._submitted: list[Job] = []
        self._end: BaseException | None = None
        self._woken, self._wake = os.pipe()
        # For each function, its parameters or why it didn't load.
        self.signatures: Future[list[Signature | CallFailure]] = Future()
        self.signatures.set_running_or_notify_cancel()  # so that no waiter can cancel it for the others
        self._thread = threading.Thread(target=self._tend, name="process pool", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._lock:
            self._end = self._end or RuntimeError("The pool is closed.")
            os.close(self._wake)
        self._thread.join()
        os.close(self._woken)

    def memory(self) -> tuple[int, int]:
        """The oldest process's id, and the bytes that it holds."""
        oldest = self._processes[0]
        return oldest.pid, oldest.memory()

    def take_times(self) -> dict[int, tuple[float, float]]:
        """By function, the seconds and CPU seconds of calls that had a process alone, since last asked."""
        times, self._times = self._times, {}
        return times

    def submit(
        self, function: int, make: Callable[[], Call], rank: tuple[int, ...] = ()
    ) -> Future[list[Result] | CallFailure]:
        """The lowest rank goes first. `make` is called on the pool's thread, once a process has room.

        Cancelling the future drops a call that still waits.
        """
        job = Job(function, make, rank)
        with self._lock:
            if self._end:
                raise self._end
            if not self._submitted:
                os.write(self._wake, b".")
            self._submitted.append(job)
        return job.reply

    def _tend(self) -> None:
        try:
            while not self._end:
                if self.signatures.done():
                    self._hand_out()
                for process, reply in self._replies():
                    if isinstance(reply, Answer):
                        self._take(process, reply)
                    elif process.jobs:
                        self._settle(process, reply)
                    else:
                        self._count_start(process, reply)
        except BaseException as problem:
            with self._lock:
                self._end = problem
        finally:
            for process in self._processes:
                process.close()
            flying = (process.jobs.values() for process in self._processes)
            jobs = (job for each in (self._submitted, *self._queues.values(), *flying) for job in each)
            futures: list[Future[Any]] = [self.signatures, *(job.reply for job in jobs)]
            for future in futures:
                with suppress(InvalidStateError):
                    future.set_exception(self._end)

    def _hand_out(self) -> None:
        with self._lock:
            submitted, self._submitted = self._submitted, []
        for job in submitted:
            job.overlaps = self._overlaps(job.function)
            self._queue(job)
        if not self._next_jobs():
            return
        self._replace_ended()
        while self._send_one():
            pass
        now = time.monotonic()
        if any(
            now - job.made > _GROW_AFTER_SECONDS and self._lacks_process(job) for job in self._next_jobs()
        ):
            self._grow()

    def _overlaps(self, function: int) -> bool:
        signature = self.signatures.result()[function]
        return isinstance(signature, Signature) and signature.overlaps(self._entries[function])

    def _queue(self, job: Job) -> None:
        heapq.heappush(self._queues[job.function, job.shares], job)

    def _next_jobs(self) -> list[Job]:
        """The first of each queue, in order."""
        for queue in self._queues.values():
            while queue and queue[0].reply.cancelled():
                heapq.heappop(queue)
        return sorted(queue[0] for queue in self._queues.values() if queue)

    def _is_at_limit(self, job: Job) -> bool:
        """A function with a limit of its own counts alone, and all others count together."""
        flying = [each.function for p in self._processes for each in p.jobs.values() if each.overlaps]
        if own := self._entries[job.function].concurrency:
            return flying.count(job.function) >= own
        return (
            job.overlaps and sum(not self._entries[each].concurrency for each in flying) >= self._concurrency
        )

    def _send_one(self) -> bool:
        jobs = [job for job in self._next_jobs() if not self._is_at_limit(job)]
        usable = [process for process in self._processes if process.is_ready and not process.is_spent]
        # Calls that share would never leave a process to one that doesn't, so one takes no newer calls.
        draining = min(usable, key=_load, default=None) if any(not job.shares for job in jobs) else None
        needs_idle = not all(map(self._overlaps, range(len(self._entries))))
        for job in jobs:
            free = [
                process
                for process in usable
                if process.has_room_for(job)
                and not (process is draining and process.jobs and job.made > process.busy_since)
            ]
            if free:
                busy = [process for process in free if process.jobs and needs_idle]
                min(busy or free, key=_load).send(job)
                heapq.heappop(self._queues[job.function, job.shares])
                return True
        return False

    def _take(self, process: RewardProcess, answer: Answer) -> None:
        job = process.jobs.pop(answer.number)
        seconds, cpu_seconds = self._times.get(job.function, (0, 0))
        self._times[job.function] = seconds + answer.seconds, cpu_seconds + answer.cpu_seconds
        process.is_spent |= isinstance(answer.reply, CallFailure) and answer.reply.kind == "timeout"
        if process.is_spent and not process.jobs:
            process.close()
        job.finish(answer.reply)

    def _settle(self, process: RewardProcess, failure: CallFailure) -> None:
        """For the calls of a process that hung or died. Only one that was alone in it gets the blame."""
        jobs, process.jobs = process.jobs, {}
        holder = jobs.get(process.activity.read().holder)
        for job in jobs.values():
            if process.is_shared:
                job.is_suspect = holder is None or job is holder
                self._queue(job)
            else:
                job.finish(failure)

    def _lacks_process(self, job: Job) -> bool:
        """Calls at their limit gain nothing from another process, unless they hold their event loop."""
        return (
            not job.shares
            or not self._is_at_limit(job)
            or any(process.activity.read().held_share > 0.5 for process in self._processes if process.jobs)
        )

    def _replace_ended(self) -> None:
        for process in self._processes:
            if process.is_ready and not process.jobs and process.has_exited:
                process.close()
        kept = [process for process in self._processes if not process.is_closed]
        usable = sum(not process.is_spent for process in kept)
        self._processes = kept + [self._start() for _ in range(self._size - usable)]

    def _count_start(
        self, process: RewardProcess, reply: list[Signature | CallFailure] | CallFailure
    ) -> None:
        if not self.signatures.done():
            if isinstance(reply, CallFailure):
                raise CannotStart(reply)
            self.signatures.set_result(reply)
        results, before = [reply] if isinstance(reply, CallFailure) else reply, self.signatures.result()
        # The file may have been edited, or a second copy of a reward model may not fit.
        failures = [r for r, b in zip(results, before, strict=False) if isinstance(r, CallFailure) and r != b]
        if not failures and not process.is_closed:
            self._failed_starts = 0
            return
        process.close()
        self._failed_starts += 1
        self._most = self._size = max(1, self._size - 1)
        if self._failed_starts >= _FAILED_STARTS and all(other.is_closed for other in self._processes):
            raise CannotStart(next(result for result in results if isinstance(result, CallFailure)))

    def _grow(self) -> None:
        if self._size >= self._most or not all(p.is_ready and not p.is_closed for p in self._processes):
            return
        (used, total), (_, each) = host_memory(), self.memory()
        self._most = max(self._size, min(self._most, (total - used) // 8 // max(each, 1)))
        self._size = min(self._most, self._size * 2)
        self._replace_ended()

    def _replies(self) -> Iterator[tuple[RewardProcess, Any]]:
        awaited = [p for p in self._processes if not p.is_closed and (p.jobs or not p.is_ready)]
        with selectors.PollSelector() as selector:
            selector.register(self._woken, selectors.EVENT_READ)
            for process in awaited:
                selector.register(process, selectors.EVENT_READ)
            now = time.monotonic()  # before looking, so that a pause of this process is nobody's timeout
            wait = min([_LOOK_EVERY_SECONDS, *(process.deadline - now for process in awaited)])
            readable = {key.fileobj for key, _ in selector.select(wait)}
        if self._woken in readable:
            os.read(self._woken, 4096)
        for process in awaited:
            if process in readable:
                yield process, process.receive()
            elif process.has_exited:  # a child that it forked holds the pipe open
                yield process, process.crashed()
            elif now >= process.deadline:
                yield process, process.timed_out()


def _load(process: RewardProcess) -> int:
    return len(process.jobs)
