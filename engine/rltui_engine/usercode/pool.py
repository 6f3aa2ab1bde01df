"""Hands calls of users' code to processes, and replaces those that hang or die."""

from __future__ import annotations

import heapq
import os
import selectors
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from rltui_engine.machine.limits import host_memory, usable_cores
from rltui_engine.usercode.process import Job, Process, Seat
from rltui_engine.usercode.protocol import Answer, Callee, CallFailure, Signature

_GROW_AFTER_SECONDS = 2.0
_LOOK_EVERY_SECONDS = 0.25
_FAILED_STARTS = 3
_MOST_PROCESSES = 16
_MOST_BESIDE_CPU_TRAINING = 2
_LOST = CallFailure("lost", "was in a process that ended")


def most_processes(device: str) -> int:
    return min(_MOST_BESIDE_CPU_TRAINING if device == "cpu" else _MOST_PROCESSES, usable_cores())


class CannotStart(Exception):
    def __init__(self, failure: CallFailure) -> None:
        super().__init__(failure.summary)
        self.failure = failure


class ProcessPool:
    """Each process costs memory, so more start only once calls have to wait.

    A thread of its own tends the processes, so any thread or event loop may submit calls.
    """

    def __init__(
        self,
        callees: Sequence[Callee],
        concurrency: int = sys.maxsize,
        size: int = 1,
        most: int = 1,
        output: int = subprocess.DEVNULL,
    ) -> None:
        """`concurrency` limits the calls in flight of all async callees that have no limit of their own."""
        self._callees, self._concurrency = callees, concurrency
        self._start = lambda: Process(callees, output)
        self._most = most
        self._size = size
        self._processes = [self._start() for _ in range(size)]
        self._failed_starts = 0
        # Heaps of the calls that wait. None is held up by one that waits for something else.
        self._queues: defaultdict[tuple[int, bool, Process | None], list[Job]] = defaultdict(list)
        self._times: dict[int, tuple[float, float]] = {}
        self._lock = threading.Lock()  # for `_submitted` and `_end`
        self._submitted: list[Job] = []
        self._end: BaseException | None = None
        self._woken, self._wake = os.pipe()
        # For each callee, its parameters or why it didn't load.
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
        """By callee, the seconds and CPU seconds of calls that had a process alone, since last asked."""
        times, self._times = self._times, {}
        return times

    def submit(
        self,
        callee: int,
        make: Callable[[], Any],
        rank: tuple[int, ...] = (),
        seat: Seat | None = None,
        alone: bool = False,
    ) -> Future[Any]:
        """Gives the handler's reply or a `CallFailure`. The lowest rank goes first.

        `make` gives the request, on the pool's thread, once a process has room. Cancelling the future drops
        a call that still waits, unless it has a seat: its user needs to know what state there is.
        """
        job = Job(callee, make, rank, seat, alone)
        if seat:
            job.reply.set_running_or_notify_cancel()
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
            job.overlaps = self._overlaps(job.callee)
            heapq.heappush(self._queue_of(job), job)
        self._close_unneeded()
        if not self._next_jobs():
            return
        self._replace_ended()
        while self._send_one():
            pass
        waiting = [job for job in self._next_jobs() if not job.process and not self._is_at_limit(job)]
        if any(time.monotonic() - job.made > _GROW_AFTER_SECONDS for job in waiting):
            self._grow()

    def _overlaps(self, callee: int) -> bool:
        signature = self.signatures.result()[callee]
        return isinstance(signature, Signature) and self._callees[callee].overlaps(signature)

    def _queue_of(self, job: Job) -> list[Job]:
        return self._queues[job.callee, job.shares, job.process]

    def _next_jobs(self) -> list[Job]:
        """The first of each queue, in order."""
        for key, queue in list(self._queues.items()):
            process = key[-1]
            while queue and (queue[0].reply.cancelled() or (process and process.is_closed)):
                heapq.heappop(queue).finish(_LOST)
            if not queue:
                del self._queues[key]
        return sorted(queue[0] for queue in self._queues.values())

    def _is_at_limit(self, job: Job) -> bool:
        """A callee with a limit of its own counts alone, and all others count together."""
        flying = [each.callee for p in self._processes for each in p.jobs.values() if each.overlaps]
        if own := self._callees[job.callee].concurrency:
            return flying.count(job.callee) >= own
        return (
            job.overlaps and sum(not self._callees[each].concurrency for each in flying) >= self._concurrency
        )

    def _send_one(self) -> bool:
        usable = [process for process in self._processes if process.is_ready and not process.is_spent]
        jobs = {
            job: [job.process] if job.process else usable
            for job in self._next_jobs()
            if not self._is_at_limit(job)
        }
        # Calls that share would never leave a process to one that doesn't, so one takes no newer calls.
        draining = [min(own, key=_load) for job, own in jobs.items() if own and not job.shares]
        keeps_some_idle = not all(map(self._overlaps, range(len(self._callees))))
        for job, own in jobs.items():
            free = [
                process
                for process in own
                if process.has_room_for(job)
                and not (process in draining and process.jobs and job.made > process.busy_since)
            ]
            if free:
                busy = [
                    process
                    for process in free
                    if keeps_some_idle and process.jobs and not process.is_saturated
                ]
                queue = self._queue_of(job)
                min(busy or free, key=_load).send(job)
                heapq.heappop(queue)
                return True
        return False

    def _take(self, process: Process, answer: Answer) -> None:
        job = process.jobs.pop(answer.number)
        seconds, cpu_seconds = self._times.get(job.callee, (0, 0))
        self._times[job.callee] = seconds + answer.seconds, cpu_seconds + answer.cpu_seconds
        process.is_spent |= isinstance(answer.reply, CallFailure) and answer.reply.kind == "timeout"
        process.is_saturated = answer.is_saturated
        self._close_unneeded()
        job.finish(answer.reply)
        if answer.is_saturated and all(other.is_saturated or other.is_spent for other in self._processes):
            self._grow()

    def _settle(self, process: Process, failure: CallFailure) -> None:
        """For the calls of a process that hung or died. Only one that was alone in it gets the blame."""
        jobs, process.jobs = process.jobs, {}
        holder = jobs.get(process.activity.read().holder)
        for job in jobs.values():
            job.is_suspect = holder is None or job is holder
            if not process.is_shared:
                job.finish(failure)
            elif job.seat:
                job.seat.is_suspect = job.is_suspect
                job.finish(_LOST)
            else:
                heapq.heappush(self._queue_of(job), job)

    def _close_unneeded(self) -> None:
        for process in self._processes:
            process.seats = {seat for seat in process.seats if not seat.is_left}
            is_done = process.is_spent and not process.seats
            if process.is_ready and not process.jobs and (is_done or process.has_exited):
                process.close()

    def _replace_ended(self) -> None:
        kept = [process for process in self._processes if not process.is_closed]
        usable = sum(not process.is_spent for process in kept)
        self._processes = kept + [self._start() for _ in range(self._size - usable)]

    def _count_start(self, process: Process, reply: list[Signature | CallFailure] | CallFailure) -> None:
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

    def _replies(self) -> Iterator[tuple[Process, Any]]:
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


def _load(process: Process) -> int:
    return len(process.jobs) + len(process.seats)
