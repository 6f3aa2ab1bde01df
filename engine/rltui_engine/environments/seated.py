"""One episode's environment, as the driver knows it: an instance in a process that may die."""

from __future__ import annotations

import asyncio
import logging
from concurrent.futures import Future
from itertools import count
from typing import Any

from rltui_engine.environments.protocol import Request
from rltui_engine.usercode.pool import CannotStart, ProcessPool
from rltui_engine.usercode.process import Seat
from rltui_engine.usercode.protocol import CallFailure

log = logging.getLogger(__name__)

_REBUILDS = 10  # for one call; each call that stops a process costs its neighbours two
_NUMBERS = count()
_LOST = CallFailure("lost", "was lost with its process, and a new one did not come to the same state")


class SeatedEnvironment:
    """If its process ends, a new instance gets the same calls, and goes on if it gives the same answers.

    So one episode's call that stops the process, such as 9**9**9, costs no other episode.
    """

    def __init__(self, processes: ProcessPool) -> None:
        self._processes = processes
        self._seat, self._number = Seat(), next(_NUMBERS)
        self._history: list[tuple[int, str, Any, Any]] = []  # each call, and then its reply
        self._turn = asyncio.Lock()
        self._latest: Future[Any] | None = None
        self._is_closing = False
        self.closed: Future[None] = Future()
        self.closed.set_running_or_notify_cancel()  # no waiter may cancel it

    async def ask(self, name: str, arguments: Any = None, callee: int = 0) -> Any:
        """Calls go one at a time, in the order asked."""
        async with self._turn:
            is_suspect = False
            for _ in range(_REBUILDS):
                reply = await self._send(callee, name, arguments, is_suspect)
                if _kind(reply) not in ("timeout", "crash", "lost"):
                    self._history.append((callee, name, arguments, reply))
                if _kind(reply) != "lost":
                    return reply
                is_suspect |= self._seat.is_suspect
                if not await self._rebuild():
                    break
            return _LOST

    def close(self) -> None:
        """For any thread. It waits for no one, and `closed` tells of the end."""
        if not self._is_closing:
            self._is_closing = True
            if self._latest is None:
                self.closed.set_result(None)
            else:  # or it could overtake the reset that opens what it should close
                self._latest.add_done_callback(self._send_close)

    async def _rebuild(self) -> bool:
        self._seat, self._number = Seat(), next(_NUMBERS)
        for callee, name, arguments, before in self._history:
            reply = await self._send(callee, name, arguments)
            if _kind(reply) == "lost":
                break  # the next call finds that out, too
            if reply != before:
                return False
        return True

    async def _send(self, callee: int, name: str, arguments: Any, alone: bool = False) -> Any:
        if self._is_closing:
            raise asyncio.CancelledError
        self._latest = self._submit(callee, name, arguments, alone)
        return await asyncio.wrap_future(self._latest)

    def _submit(self, callee: int, name: str, arguments: Any = None, alone: bool = False) -> Future[Any]:
        request = Request(name, arguments, self._number)
        return self._processes.submit(callee, lambda: request, seat=self._seat, alone=alone)

    def _send_close(self, _: Future[Any]) -> None:
        try:
            self._submit(0, "close").add_done_callback(self._take_close)
        except (CannotStart, RuntimeError):  # the pool has ended, and the instance with it
            self.closed.set_result(None)

    def _take_close(self, closing: Future[Any]) -> None:
        if not closing.exception() and (failure := closing.result()) and failure.kind != "lost":
            log.warning("An environment's close() %s.", failure.summary)
        self._seat.is_left = True
        self.closed.set_result(None)


def _kind(reply: Any) -> str | None:
    return reply.kind if isinstance(reply, CallFailure) else None
