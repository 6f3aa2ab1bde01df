"""Gathers groups into one call of a batched reward, for as long as that call has to wait."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from rltui_engine.rewards.protocol import Result
from rltui_engine.samples import Episode, Group, episodes_of

Results = dict[Episode, Result]


class Batch:
    """So a slow function gets full batches, and a quick one holds up no group."""

    def __init__(
        self, group: Group, step: int, room: float, call: Callable[[Batch], Coroutine[Any, Any, Results]]
    ) -> None:
        """`room` is in samples, and is rounded up to whole groups. `call` seals the batch when it begins."""
        self._groups, self._step, self._room = [group], step, room
        self._lock = threading.Lock()  # the pool's thread seals it
        self._waiters = 0
        self.task = asyncio.create_task(call(self))

    def add(self, group: Group, step: int) -> bool:
        with self._lock:
            if fits := step == self._step and len(episodes_of(self._groups)) < self._room:
                self._groups.append(group)
        return fits

    def seal(self) -> list[Group]:
        with self._lock:
            self._room = 0
        return self._groups

    async def results(self) -> Results:
        """The call is cancelled only with the last of those that wait for it."""
        self._waiters += 1
        try:
            return await asyncio.shield(self.task)
        finally:
            self._waiters -= 1
            if not self._waiters:
                self.seal()
                self.task.cancel()
