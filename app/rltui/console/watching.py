"""Follows a run to its end, through lost links, turning signals into requests to stop."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rltui.console.exit_status import Exit
from rltui.console.run_view import JsonView, TextView
from rltui.hosts.base import LOCAL, Host, LinkLost
from rltui.hosts.connect import stop_runs
from rltui_engine.runs.events import Event
from rltui_engine.runs.follow import Follower

RETRY_SECONDS = 1.0
ECHO_SECONDS = 0.05  # `timeout` and other wrappers send one signal twice

T = TypeVar("T")


def poll_seconds(host: str) -> float:
    return 0.2 if host == LOCAL else 0.5


def patiently(call: Callable[[], T], host: str, say: Callable[[str], None]) -> T:
    """Makes a call on a host, again and again until the link is back."""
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
            say(f"Reconnected to {host}.")
        return result


class StopSignals:
    """Counts Ctrl-C and SIGTERM. A third one gives up on the run, which may be out of reach."""

    def __init__(self) -> None:
        self.count = 0
        self.obeyed = 0  # how many had come when the driver was last asked to stop
        self._last = 0.0

    def __enter__(self) -> StopSignals:
        self._before = {each: signal.signal(each, self._hear) for each in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _hear(self, *_: object) -> None:
        if time.monotonic() - self._last > ECHO_SECONDS:
            self.count, self._last = self.count + 1, time.monotonic()
        if self.count > 2:
            raise KeyboardInterrupt


def follow(
    follower: Follower,
    say: Callable[[str], None],
    host: str = LOCAL,
    signals: StopSignals | None = None,
    stop: Callable[[bool], None] | None = None,
) -> Iterator[list[Event]]:
    """Each poll's events, until the driver is gone. A signal calls `stop`, with True from the second on."""
    while not follower.ended:
        if signals and stop and signals.count > signals.obeyed:
            signals.obeyed = signals.count
            stop(signals.obeyed > 1)
        yield patiently(follower.poll, host, say)
        if follower.caught_up and not follower.ended:
            time.sleep(poll_seconds(host))


def watch(
    host: Host,
    run: str,
    view: TextView | JsonView,
    offset: int = 0,
    signals: StopSignals | None = None,
    later: Sequence[str] = (),
) -> Exit:
    """Shows a run until it ends. Without `signals`, Ctrl-C only detaches. A hang-up never touches the run.

    A signal also stops the `later` runs, which wait for this one.
    """

    def stop(now: bool) -> None:
        patiently(lambda: stop_runs(host, [run, *later], now), host.name, view.say)
        view.say("Stopping now." if now else "Saving a checkpoint, then stopping. Ctrl-C again stops now.")

    follower = Follower(host, run, offset)
    try:
        for events in follow(follower, view.say, host.name, signals, stop):
            view.show(events, follower.caught_up, follower.lines)
    except KeyboardInterrupt:
        view.say(f"Detached from {run}, which may still be running.")
        return Exit.INTERRUPTED
    finally:
        view.close(follower.ended)
    if view.state.status == "failed":
        return Exit.FAILED
    stopped_now = signals and signals.obeyed > 1 and view.state.status == "stopped"
    return Exit.INTERRUPTED if stopped_now else Exit.DONE
