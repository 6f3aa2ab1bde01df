"""Hands calls to reward processes, and replaces those that hang or die."""

from __future__ import annotations

import selectors
import subprocess
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rltui_engine.config.schema import RewardConfig
from rltui_engine.machine.limits import host_memory
from rltui_engine.rewards.process import Job, RewardProcess
from rltui_engine.rewards.protocol import Answer, Call, CallFailure, Result, Signature

Task = TypeVar("Task")

_GROW_AFTER_SECONDS = 2.0
_LOOK_EVERY_SECONDS = 0.25
_FAILED_STARTS = 3


class CannotStart(Exception):
    def __init__(self, failure: CallFailure) -> None:
        super().__init__(failure.summary)
        self.failure = failure


class ProcessPool:
    """Runs reward calls. Each process costs memory, so more start only once scoring shows itself slow."""

    def __init__(
        self, reward: RewardConfig, size: int = 1, most: int = 1, output: int = subprocess.DEVNULL
    ) -> None:
        self._entries, self._concurrency = reward.entries, reward.concurrency
        self._start = lambda: RewardProcess(self._entries, output)
        self._most = most
        self._size = size
        self._processes = [self._start() for _ in range(size)]
        # By function, of the calls in the latest `run` that had a process to themselves:
        self.seconds: defaultdict[int, float] = defaultdict(float)
        self.cpu_seconds: defaultdict[int, float] = defaultdict(float)
        self._signatures: list[Signature | CallFailure] | None = None
        self._failed_starts = 0

    def close(self) -> None:
        for process in self._processes:
            process.close()

    def memory(self) -> tuple[int, int]:
        """The oldest process's id, and the bytes that it holds."""
        return self._processes[0].pid, self._processes[0].memory()

    def signatures(self) -> list[Signature | CallFailure]:
        """For each function, its parameters or why it didn't load."""
        while self._signatures is None:
            for _, reply in self._replies(self._processes):
                if isinstance(reply, CallFailure):
                    raise CannotStart(reply)
                self._signatures = reply
        return self._signatures

    def run(
        self, tasks: deque[Task], call_for: Callable[[Task], Call]
    ) -> Iterator[tuple[Task, list[Result] | CallFailure]]:
        """Yields results in the order of their calls. The caller may add to `tasks` meanwhile.

        Failures come sooner than scores, so in the order of arrival a few would look like a broken reward.
        """
        begun: deque[tuple[Task, Job]] = deque()
        waiting: deque[Job] = deque()
        began = time.monotonic()
        self.seconds.clear()
        self.cpu_seconds.clear()
        try:
            while tasks or begun:
                if (
                    waiting
                    and time.monotonic() - began > _GROW_AFTER_SECONDS
                    and self._lacks_processes(waiting[0])
                ):
                    self._grow()
                self._replace_ended()
                while waiting or tasks:
                    if not waiting:
                        task = tasks.popleft()
                        waiting.append(self._job(call_for(task)))
                        begun.append((task, waiting[0]))
                    if not self._send(waiting[0]):
                        break
                    waiting.popleft()
                for process, reply in self._replies([p for p in self._processes if p.jobs or not p.is_ready]):
                    if isinstance(reply, Answer):
                        self._take(process, reply)
                    elif process.jobs:
                        waiting.extendleft(reversed(_to_call_again(process, reply)))
                    else:
                        self._count_start(process, reply)
                while begun and (reply := begun[0][1].reply) is not None:
                    yield begun.popleft()[0], reply
        finally:
            for process in self._processes:
                if process.jobs:  # or their replies would be taken for answers to later calls
                    process.close()

    def _job(self, call: Call) -> Job:
        signature = self.signatures()[call.function]
        return Job(
            call, isinstance(signature, Signature) and signature.overlaps(self._entries[call.function])
        )

    def _is_at_limit(self, job: Job) -> bool:
        """A function with a limit of its own counts alone, and all others count together."""
        flying = [each.call.function for p in self._processes for each in p.jobs.values() if each.overlaps]
        if own := self._entries[job.call.function].concurrency:
            return flying.count(job.call.function) >= own
        return (
            job.overlaps and sum(not self._entries[each].concurrency for each in flying) >= self._concurrency
        )

    def _send(self, job: Job) -> bool:
        free = [process for process in self._processes if process.has_room_for(job)]
        if not free or self._is_at_limit(job):
            return False
        min(free, key=lambda process: len(process.jobs)).send(job)
        return True

    def _take(self, process: RewardProcess, answer: Answer) -> None:
        job = process.jobs.pop(answer.number)
        job.reply = answer.reply
        self.seconds[job.call.function] += answer.seconds
        self.cpu_seconds[job.call.function] += answer.cpu_seconds
        process.is_spent |= isinstance(job.reply, CallFailure) and job.reply.kind == "timeout"
        if process.is_spent and not process.jobs:
            process.close()

    def _lacks_processes(self, job: Job) -> bool:
        """Calls that only wait gain nothing from another process; those that hold their event loop do."""
        return not job.shares or any(p.activity.read().held_share > 0.5 for p in self._processes if p.jobs)

    def _replace_ended(self) -> None:
        for process in self._processes:
            if process.is_ready and not process.jobs and process.has_exited:
                process.close()
        self._processes = [process for process in self._processes if not process.is_closed]
        usable = sum(not process.is_spent for process in self._processes)
        self._processes += [self._start() for _ in range(self._size - usable)]

    def _count_start(
        self, process: RewardProcess, reply: list[Signature | CallFailure] | CallFailure
    ) -> None:
        results = [reply] if isinstance(reply, CallFailure) else reply
        before = self._signatures or results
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

    def _replies(self, awaited: Sequence[RewardProcess]) -> Iterator[tuple[RewardProcess, Any]]:
        with selectors.PollSelector() as selector:
            for process in awaited:
                selector.register(process, selectors.EVENT_READ)
            now = time.monotonic()  # before looking, so that a pause of this process is nobody's timeout
            wait = min([_LOOK_EVERY_SECONDS, *(process.deadline - now for process in awaited)])
            readable = {key.fileobj for key, _ in selector.select(wait)}
        for process in awaited:
            if process in readable:
                yield process, process.receive()
            elif process.has_exited:  # a child that it forked holds the pipe open
                yield process, process.crashed()
            elif now >= process.deadline:
                yield process, process.timed_out()


def _to_call_again(process: RewardProcess, failure: CallFailure) -> list[Job]:
    """Settles the calls of a process that hung or died. Only one that was alone in it gets the blame."""
    jobs, process.jobs = process.jobs, {}
    if not process.is_shared:
        (job,) = jobs.values()
        job.reply = failure
        return []
    holder = jobs.get(process.activity.read().holder)
    for job in [holder] if holder else jobs.values():
        job.is_suspect = True
    return sorted(jobs.values(), key=lambda job: job.is_suspect)
