"""One run as a screen sees it. `fetch` talks to the host on any thread; `take` applies what it brought."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rltui.hosts.base import Host, LinkLost, LoginNeeded, address_of
from rltui.state.samples import RunSamples, most_telling
from rltui.state.snapshots import Snapshot, Trouble
from rltui_engine.findings import Refusal
from rltui_engine.runs.events import Event
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.info import RunInfo
from rltui_engine.runs.samples import StoredGroup, read_samples
from rltui_engine.runs.source import read_config, read_info, read_requested
from rltui_engine.runs.state import RunState

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Config
    from rltui_engine.launch.lifecycle import Launch

LIVE_SECONDS, ENDED_SECONDS, RETRY_SECONDS = 1.0, 3.0, 2.0
SHUTDOWN_SECONDS = 30
PREVIEW_GROUPS = 4
_TROUBLES: dict[type, Trouble] = {
    LoginNeeded: "login needed",
    LinkLost: "reconnecting",
    Refusal: "unreadable",
}


@dataclass
class Details:
    """What a launch wrote down. A damaged folder may lack any of it."""

    info: RunInfo = field(default_factory=RunInfo)
    config: Config | None = None
    requested: Draft | None = None

    def planned_bytes(self, role: str) -> float | None:
        """The peak that the plan expected of a device with this role, or with none."""
        found: object = self.info.memory
        for name in ("roles", role, "peak_gib") if role else ("peak_gib",):
            found = found.get(name) if isinstance(found, dict) else None
        return found * 2**30 if isinstance(found, int | float) else None


@dataclass
class Fetched:
    """What one `Watch.fetch` brought from the host."""

    events: list[Event] = field(default_factory=list)
    details: Details | None = None
    latest: tuple[int, StoredGroup | None] | None = None
    problem: Refusal | None = None
    awaited: str | None = None  # what the watch was waiting for when this was fetched


class Watch:
    def __init__(self, host: Host, run: str, with_samples: bool = True) -> None:
        self.host, self.run = host, run
        self.state = RunState()  # empty until all is read: a part would mislead, and cost a drawing
        self._folded = RunState()
        self.details = Details()
        self.latest: tuple[int, StoredGroup | None] = (-1, None)  # a step, and one of its groups
        self.problem: Refusal | None = None
        self.loaded = False
        self.awaited: str | None = None  # "stopping" or "resuming", until the run shows it
        self._follower = Follower(host, run)
        self._with_samples = with_samples
        self._needs_details = True

    @property
    def snapshot(self) -> Snapshot:
        trouble = next((word for kind, word in _TROUBLES.items() if isinstance(self.problem, kind)), None)
        address, reading = address_of(self.host, self.run), None if self.loaded else self._folded.step
        return Snapshot(
            self.run, address, self.state, self.details.config, trouble, reading, self.awaited, self.is_live
        )

    @property
    def samples(self) -> RunSamples:
        return RunSamples(self.host, self.run, self.state)

    @property
    def is_live(self) -> bool:
        return self.loaded and (not self.state.finished or self.awaited == "resuming")

    @property
    def pause(self) -> float:
        """Seconds until the next fetch."""
        if self.problem:
            return RETRY_SECONDS
        if not self._follower.caught_up or self._needs_details or self._unread_step() is not None:
            return 0
        return LIVE_SECONDS if self.is_live else ENDED_SECONDS

    def fetch(self) -> Fetched:
        fetched = Fetched(awaited=self.awaited)
        try:
            if self._follower.caught_up and self._needs_details:
                fetched.details = self._read_details()
            if self._follower.caught_up and (step := self._unread_step()) is not None:
                groups = read_samples(self.host, self.run, self._folded.samples[step], PREVIEW_GROUPS)
                fetched.latest = (step, most_telling(groups))
            fetched.events = self._follower.poll()
        except Refusal as refusal:
            fetched.problem = refusal
        return fetched

    def take(self, fetched: Fetched) -> None:
        pid = self._folded.pid
        self._folded.apply_all(fetched.events)
        self.problem = fetched.problem
        self.latest = fetched.latest or self.latest
        if fetched.details:
            self.details, self._needs_details, self.loaded = fetched.details, False, True
            self.state = self._folded
        if self._folded.pid != pid:
            self._needs_details, self.latest = True, (-1, self.latest[1])
        gone = fetched.awaited and not fetched.problem and self._follower.ended
        if gone or self.awaited == ("stopping" if self.state.finished else "resuming"):
            self.awaited = None

    def load(self) -> None:
        """Reads all that there is so far, on this thread."""
        while not self.loaded:
            self.take(self.fetch())
            if self.problem:
                raise self.problem

    def _unread_step(self) -> int | None:
        newest = next(reversed(self._folded.samples), None) if self._with_samples else None
        return None if newest == self.latest[0] else newest

    def _read_details(self) -> Details:
        details = Details(read_info(self.host, self.run))
        try:
            details.config = read_config(self.host, self.run)
            details.requested = read_requested(self.host, self.run)
        except LinkLost:
            raise
        except Refusal:
            pass  # the events are enough to look at
        return details


def resume_when_free(host: Host, run: str, overrides: Sequence[str]) -> Launch:
    """Resumes a run once its driver has let go, which is a moment after it says that it finished."""
    deadline = time.monotonic() + SHUTDOWN_SECONDS
    with contextlib.suppress(LinkLost):
        while host.is_live(run) and time.monotonic() < deadline:
            time.sleep(0.2)
    return host.resume(run, overrides)
