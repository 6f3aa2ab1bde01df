"""Runs calls of users' code side by side, on the event loop of its process's main thread."""

from __future__ import annotations

import asyncio
import inspect
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any

from rltui_engine.usercode.activity import Activity, ActivityFile
from rltui_engine.usercode.failures import describe, timed_out
from rltui_engine.usercode.protocol import Answer, Callee, Handler

_SATURATED_SHARE, _SATURATED_SECONDS = 0.6, 3.0  # of the time, over at least that long


@dataclass
class _Running:
    number: int
    held: float = 0.0  # seconds for which its code has kept the loop from the others
    thread: int = 0


_RUNNING: ContextVar[_Running | None] = ContextVar("running", default=None)

_THREADS = ThreadPoolExecutor(sys.maxsize)  # the parent keeps to the limits


@cache
def event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, since async clients are tied to the loop that they first ran on."""
    return asyncio.new_event_loop()


async def in_thread(work: Callable[[], Any], threads: Executor = _THREADS) -> Any:
    """Calls `work` off the loop, and awaits what it returns if that is awaitable."""
    running = _RUNNING.get() or _Running(0)

    def noted() -> Any:
        running.thread = threading.get_ident()
        try:
            return work()
        except StopIteration as problem:  # a future can't carry it
            raise RuntimeError("StopIteration") from problem
        finally:
            running.thread = 0

    result = await event_loop().run_in_executor(threads, noted)
    return await result if inspect.isawaitable(result) else result


class Overlap:
    """A call's clock stands still while another call holds the loop, so no call uses up another's time."""

    def __init__(
        self,
        callees: Sequence[Callee],
        handlers: Sequence[Any],
        requests: Connection,
        replies: Connection,
        activity: ActivityFile,
    ) -> None:
        self._callees, self._handlers = callees, handlers
        self._requests, self._replies, self._activity = requests, replies, activity
        # Unless some call needs the main thread, the loop runs between calls too, for open connections.
        self._runs_on = all(
            callee.overlaps(handler.signature) if isinstance(handler, Handler) else False
            for callee, handler in zip(callees, handlers, strict=True)
        )
        self._loop = event_loop()
        self._loop.set_task_factory(self._task)
        self._open: dict[int, asyncio.Task[None]] = {}
        self._began = self._held = self._cpu = 0.0

    def serve(self, number: int, callee: int, request: Any) -> None:
        """Answers this call and those that come meanwhile."""
        self._start(number, callee, request)
        self._loop.add_reader(self._requests.fileno(), lambda: self._start(*self._requests.recv()))
        self._loop.run_forever()

    def _start(self, number: int, callee: int, request: Any) -> None:
        if not self._open:
            self._began, self._held, self._cpu = time.monotonic(), 0.0, time.process_time()
        self._open[number] = self._loop.create_task(self._answer(number, callee, request))

    async def _answer(self, number: int, callee: int, request: Any) -> None:
        _RUNNING.set(running := _Running(number))
        timeout, calling = self._callees[callee].timeout_seconds, _call(self._handlers[callee], request)
        task = self._loop.create_task(calling)
        end = time.monotonic() - self._held + timeout
        while not task.done() and (left := end - time.monotonic() + self._held - running.held) > 0:
            await asyncio.wait([task], timeout=left)
        reply = task.result() if task.done() else timed_out(timeout, _stack(calling, running.thread))
        task.cancel()
        del self._open[number]
        if not self._open and not self._runs_on:  # before the reply, which the next call may follow at once
            self._loop.remove_reader(self._requests.fileno())
            self._loop.stop()
        busy = max(self._held, time.process_time() - self._cpu)
        is_saturated = busy > _SATURATED_SHARE * max(time.monotonic() - self._began, _SATURATED_SECONDS)
        self._replies.send(Answer(number, reply, is_saturated=is_saturated and bool(self._open)))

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
        self._activity.write(Activity(holder, now))
        return now


async def _call(handler: Handler, request: Any) -> Any:
    try:
        return await (
            handler(request) if handler.signature.is_async else in_thread(partial(handler, request))
        )
    except BaseException as problem:
        return describe(problem, handler.secrets(request))


def _stack(coroutine: Any, thread: int) -> traceback.StackSummary:
    """Where a call waits: in its thread if it is in one, or else down its chain of awaits."""
    if frame := sys._current_frames().get(thread):  # noqa: SLF001  # documented, despite its underscore
        return traceback.extract_stack(frame)

    def frames(awaited: Any) -> Iterator[tuple[types.FrameType, int]]:
        while frame := getattr(awaited, "cr_frame", None):
            yield frame, frame.f_lineno
            awaited = awaited.cr_await

    return traceback.StackSummary.extract(frames(coroutine))
