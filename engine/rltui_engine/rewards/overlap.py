"""Runs reward calls side by side, on the event loop of a reward process's main thread."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from rltui_engine.rewards.activity import Activity, ActivityFile
from rltui_engine.rewards.functions import RewardFunction, event_loop, timed_out
from rltui_engine.rewards.protocol import Answer, Call


@dataclass
class _Running:
    number: int
    held: float = 0.0  # seconds for which its code has kept the loop from the others
    thread: int = 0


_RUNNING: ContextVar[_Running | None] = ContextVar("running", default=None)


class Overlap:
    """A call's clock stands still while another call holds the loop, so no call uses up another's time."""

    def __init__(
        self, functions: Sequence[Any], requests: Connection, replies: Connection, activity: ActivityFile
    ) -> None:
        self._functions, self._requests, self._replies = functions, requests, replies
        self._activity = activity
        self._threads = ThreadPoolExecutor(sys.maxsize)  # the parent keeps to the limits
        self._loop = event_loop()
        self._loop.set_task_factory(self._task)
        self._open: dict[int, asyncio.Task[None]] = {}
        self._began = self._held = 0.0

    def serve(self, number: int, call: Call) -> None:
        """Answers this call and those that come meanwhile, and returns once none is left."""
        self._began, self._held = time.monotonic(), 0.0
        self._start(number, call)
        self._loop.add_reader(self._requests.fileno(), lambda: self._start(*self._requests.recv()))
        self._loop.run_forever()

    def _start(self, number: int, call: Call) -> None:
        self._open[number] = self._loop.create_task(self._answer(number, call))

    async def _answer(self, number: int, call: Call) -> None:
        function: RewardFunction = self._functions[call.function]
        _RUNNING.set(running := _Running(number))

        async def in_thread(work: Callable[[], Any]) -> Any:
            def noted() -> Any:
                running.thread = threading.get_ident()
                try:
                    return work()
                except StopIteration as problem:  # a future can't carry it
                    raise RuntimeError("StopIteration") from problem
                finally:
                    running.thread = 0

            return await self._loop.run_in_executor(self._threads, noted)

        scoring = function.score_beside_others(call, in_thread)
        task = self._loop.create_task(scoring)
        end = time.monotonic() - self._held + function.timeout
        while not task.done() and (left := end - time.monotonic() + self._held - running.held) > 0:
            await asyncio.wait([task], timeout=left)
        reply = task.result() if task.done() else timed_out(function.timeout, _stack(scoring, running.thread))
        task.cancel()
        del self._open[number]
        if not self._open:  # before the reply, since the next call may need the main thread to itself
            self._loop.remove_reader(self._requests.fileno())
            self._loop.stop()
        self._replies.send(Answer(number, reply))

    def _task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """The tasks that a call starts count as that call."""

        async def watched(running: _Running) -> Any:
            return await self._steps(coroutine, running)

        running = _RUNNING.get()
        return asyncio.Task(watched(running) if running else coroutine, loop=loop, **options)

    @types.coroutine
    def _steps(self, coroutine: Coroutine[Any, Any, Any], running: _Running) -> Generator[Any, Any, Any]:
        """Awaits the coroutine, and times each stretch between two of its waits."""
        resume: Callable[[Any], Any] = coroutine.send
        value: Any = None
        while True:
            start = self._show(running.number)
            try:
                awaited = resume(value)
            except StopIteration as end:
                return end.value
            finally:
                held = time.monotonic() - start
                running.held += held
                self._held += held
                self._show(0)
            try:
                resume, value = coroutine.send, (yield awaited)
            except BaseException as problem:
                resume, value = coroutine.throw, problem

    def _show(self, holder: int) -> float:
        now = time.monotonic()
        self._activity.write(Activity(holder, now, self._held / max(now - self._began, 1.0)))
        return now


def _stack(coroutine: Any, thread: int) -> traceback.StackSummary:
    """Where a call waits: in its thread if it is in one, or else down its chain of awaits."""
    if frame := sys._current_frames().get(thread):  # noqa: SLF001  # documented, despite its underscore
        return traceback.extract_stack(frame)

    def frames(awaited: Any) -> Iterator[tuple[types.FrameType, int]]:
        while frame := getattr(awaited, "cr_frame", None):
            yield frame, frame.f_lineno
            awaited = awaited.cr_await

    return traceback.StackSummary.extract(frames(coroutine))
