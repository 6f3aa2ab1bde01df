"""The driver's one event loop. Episodes and rewards go on there while the job's own thread trains."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Coroutine
from concurrent import futures
from functools import cache
from typing import Any, TypeVar

POLL_SECONDS = 0.1

T = TypeVar("T")


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs it on the loop, and blocks this thread until it ends."""
    return asyncio.run_coroutine_threadsafe(work, _loop()).result()


def unless_stopped(work: Coroutine[Any, Any, T], stop: threading.Event) -> T | None:
    """Like `wait_for`, but cancels the work if `stop` is set first."""
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    while not futures.wait([future], POLL_SECONDS).done:
        if stop.is_set() and future.cancel():
            return None
    return future.result()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="episodes", daemon=True).start()
    return loop
