"""Hands calls to reward processes, and replaces those that hang or die."""

from __future__ import annotations

import selectors
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.machine.limits import host_memory
from rltui_engine.rewards.process import RewardProcess
from rltui_engine.rewards.protocol import Call, CallFailure, Result, Signature

Task = TypeVar("Task")

_GROW_AFTER_SECONDS = 2.0
_LOOK_EVERY_SECONDS = 0.25
_FAILED_STARTS = 3


class CannotStart(Exception):
    def __init__(self, failure: CallFailure) -> None:
        super().__init__(failure.summary)
        self.failure = failure


class ProcessPool:
    """Runs reward calls. Each process costs memory, so there is one until scoring shows itself to be slow."""

    def __init__(
        self, entries: Sequence[RewardEntry], most: int = 1, output: int = subprocess.DEVNULL
    ) -> None:
        self._start = lambda: RewardProcess(entries, output)
        self._most = most
        self._size = 1
        self._processes = [self._start()]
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
        """Yields results as they come. The caller may add to `tasks` meanwhile."""
        busy: dict[RewardProcess, Task] = {}
        began = time.monotonic()
        try:
            while tasks or busy:
                if tasks and time.monotonic() - began > _GROW_AFTER_SECONDS:
                    self._grow()
                self._replace_ended(busy)
                for process in self._processes:
                    if tasks and process.is_ready and process not in busy:
                        busy[process] = tasks.popleft()
                        process.send(call_for(busy[process]))
                for process, reply in self._replies(
                    [p for p in self._processes if p in busy or not p.is_ready]
                ):
                    if process in busy:
                        yield busy.pop(process), reply
                    else:
                        self._count_start(process, reply)
        finally:
            for process in busy:  # or their replies would be taken for answers to later calls
                process.close()

    def _replace_ended(self, busy: dict[RewardProcess, Any]) -> None:
        for process in self._processes:
            if process.is_ready and process not in busy and process.has_exited:
                process.close()
        self._processes = [process for process in self._processes if not process.is_closed]
        self._processes += [self._start() for _ in range(self._size - len(self._processes))]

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
