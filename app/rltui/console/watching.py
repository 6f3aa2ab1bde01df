"""Follows a run to its end, through lost links, turning signals into requests to stop."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from rltui.console.run_view import RunView
from rltui.hosts.base import LOCAL, Host, LinkLost
from rltui_engine.runs.follow import Follower

DONE, FAILED, INTERRUPTED = 0, 1, 130
RETRY_SECONDS = 1.0
ECHO_SECONDS = 0.05  # `timeout` and other wrappers send one signal twice

T = TypeVar("T")


def poll_seconds(host: Host) -> float:
    return 0.2 if host.name == LOCAL else 0.5


def patiently(call: Callable[[], T], host: Host, say: Callable[[str], None]) -> T:
    """Tries until the link is back."""
    lost = False
    while True:
        try:
            result = call()
        except LinkLost as problem:
            if not lost:
                say(f"{problem} The run goes on; reconnecting.")
            lost = True
            time.sleep(RETRY_SECONDS)
            continue
        if lost:
            say(f"Reconnected to {host.name}.")
        return result


class StopSignals:
    """Counts Ctrl-C and SIGTERM. A third one gives up on the run, which may be out of reach."""

    def __init__(self) -> None:
        self.count = 0
        self._last = 0.0

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        before = {number: signal.signal(number, self._hear) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _hear(self, *_: object) -> None:
        if time.monotonic() - self._last > ECHO_SECONDS:
            self.count, self._last = self.count + 1, time.monotonic()
        if self.count > 2:
            raise KeyboardInterrupt


def watch(host: Host, run: str, view: RunView, offset: int = 0, signals: StopSignals | None = None) -> int:
    """Returns the exit status. Without `signals`, Ctrl-C only detaches. A hang-up never touches the run."""
    follower, obeyed = Follower(host, run, offset), 0
    try:
        while not follower.ended:
            if signals and signals.count > obeyed:
                obeyed = signals.count
                _ask_to_stop(host, run, view, now=obeyed > 1)
            view.show(patiently(follower.poll, host, view.say), follower.caught_up, follower.lines)
            if follower.caught_up and not follower.ended:
                time.sleep(poll_seconds(host))
    except KeyboardInterrupt:
        view.say(f"Detached from {run}, which may still be running.")
        return INTERRUPTED
    finally:
        view.close(follower.ended)
    if view.state.status == "failed":
        return FAILED
    return INTERRUPTED if obeyed > 1 and view.state.status == "stopped" else DONE


def _ask_to_stop(host: Host, run: str, view: RunView, now: bool) -> None:
    patiently(lambda: host.stop(run, now), host, view.say)
    view.say("Stopping now." if now else "Saving a checkpoint, then stopping. Ctrl-C again stops now.")
