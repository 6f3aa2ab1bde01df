"""Launching runs and working with them, as the commands of the same names do."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, cast

from rltui.api.arguments import ConfigSource, Overrides, as_typed, draft_of, host_named
from rltui.api.refusals import in_words, refusing
from rltui.hosts.base import LOCAL, Host, LinkLost, LoginNeeded
from rltui.state.metrics import all_series, metric_rows
from rltui.state.samples import RunSamples
from rltui_engine.findings import Finding, Refusal, refuse
from rltui_engine.preflight.wording import draft_findings
from rltui_engine.records import decode_lines, to_json
from rltui_engine.runs.events import parse_events
from rltui_engine.runs.folder import EVENTS_FILE
from rltui_engine.runs.follow import Follower, read_state
from rltui_engine.runs.info import Step
from rltui_engine.runs.search import Query
from rltui_engine.runs.state import RunState
from rltui_engine.runs.summary import TAIL_BYTES

Status = Literal["queued", "running", "completed", "stopped", "failed"]
POLL_SECONDS = 0.5

log = logging.getLogger("rltui")


@dataclass(frozen=True)
class Run:
    """A run, here or on an SSH host. It goes on when this object, or Python, is gone."""

    name: str
    host: str | None = None

    @property
    def status(self) -> Status:
        """As it is now."""
        with refusing():
            return _status(self._reach(), self.name)

    @refusing()
    def wait(self, timeout: float | None = None) -> Status:
        """Waits for the end, through lost connections, and returns the final status.

        Ctrl-C, or the TimeoutError after `timeout` seconds, leaves the run going.
        """
        start, is_lost = time.monotonic(), False
        while True:
            try:
                host = self._reach()
                if not host.is_live(self.name):
                    return _status(host, self.name)
                is_lost = False
            except LoginNeeded:
                raise
            except LinkLost as loss:
                if not is_lost:
                    log.warning("%s The run goes on; reconnecting.", loss)
                is_lost = True
            if timeout is not None and time.monotonic() - start >= timeout:
                raise TimeoutError(f"{self.name} has not ended after {timeout:g} s, and goes on.")
            time.sleep(POLL_SECONDS)

    @refusing()
    def metrics(self) -> list[dict[str, Any]]:
        """A row for each step so far, as `rltui metrics --json` prints."""
        state = read_state(self._reach(), self.name)
        return list(metric_rows(state, all_series(state)))

    @refusing()
    def samples(
        self,
        step: int | str = "",
        *,
        eval: bool = False,
        search: str = "",
        source: str | None = None,
        row: int | None = None,
        unsolved: bool = False,
        cut_off: bool = False,
        failed: bool = False,
    ) -> list[dict[str, Any]]:
        """The groups that match, as `rltui samples --json` prints with the flags of these names."""
        host = self._reach()
        samples = RunSamples(host, self.name, read_state(host, self.name))
        query = Query(search, source, row, unsolved=unsolved, cut_off=cut_off, failed=failed)
        return [to_json(group) for group in samples.groups(samples.files(eval, str(step)), query)]

    @refusing()
    def events(self) -> list[dict[str, Any]]:
        """Every event so far, as `rltui attach --json` prints. If the run failed, the last says why."""
        follower, events = Follower(self._reach(), self.name), []
        while not follower.caught_up:
            follower.poll()
            events += decode_lines(follower.lines, dict)
        return events

    @refusing()
    def stop(self, *, now: bool = False) -> Status:
        """Saves a checkpoint, unless `now`, and ends the run. Returns the final status."""
        self._reach().stop(self.name, now)
        return self.wait()

    @refusing()
    def resume(self, overrides: Overrides = None, *, gpus: str | None = None) -> Run:
        """Goes on from the newest checkpoint. Returns this run as soon as it is launched."""
        _log_warnings(self._reach().resume(self.name, as_typed(overrides), gpus).findings)
        return self

    @refusing()
    def fork(
        self,
        overrides: Overrides = None,
        *,
        step: Step | None = None,
        name: str | None = None,
        gpus: str | None = None,
    ) -> Run:
        """Launches a new run from a checkpoint of this one: by default, the newest."""
        launched = self._reach().fork(self.name, as_typed(overrides), step, name, gpus)
        _log_warnings(launched.findings)
        return Run(launched.name, self.host)

    @refusing()
    def export(
        self, output: str | os.PathLike[str], *, step: Step | None = None, adapter: bool = False
    ) -> str:
        """Writes a checkpoint as a model folder on the run's machine, and returns its path there."""
        return self._reach().export(self.name, os.fspath(output), step, adapter)

    def _reach(self) -> Host:
        """Mends a link that dropped while idle. A deleted run's name must not pass for another's prefix."""
        host = host_named(self.host)
        if host.find(self.name) != self.name:
            raise refuse("run-not-found", f"No run is called {self.name!r} any more.")
        return host


@refusing()
def launch(
    config: ConfigSource,
    overrides: Overrides = None,
    *,
    name: str | None = None,
    host: str | None = None,
    gpus: str | None = None,
) -> Run:
    """Checks a config and starts a run, without waiting for it. Raises `Refused` if the check fails."""
    draft = draft_of(config, overrides)
    if not draft.readable:
        raise Refusal(*draft_findings(draft))
    launched = host_named(host).launch(draft, name, gpus)
    _log_warnings(launched.findings)
    return _run(launched.name, host)


@refusing()
def open_run(name: str, *, host: str | None = None) -> Run:
    """The run that a name, a unique prefix, "last" or "HOST:NAME" means."""
    place, _, name = name.rpartition(":")
    return _run(host_named(place or host).find(name), place or host)


@refusing()
def runs(*, host: str | None = None) -> list[Run]:
    """Every run, the newest first."""
    return [_run(summary.name, host) for summary in host_named(host).runs()]


def _run(name: str, host: str | None) -> Run:
    return Run(name, None if host == LOCAL else host)


def _status(host: Host, name: str) -> Status:
    is_live, state = host.is_live(name), RunState()  # first: a driver that is gone has written all it will
    state.apply_all(parse_events(host.read(name, EVENTS_FILE, -TAIL_BYTES)))
    if is_live:
        return "queued" if state.is_queued else "running"
    return cast(Status, state.status) if state.finished else "failed"  # a killed driver writes no ending


def _log_warnings(findings: Iterable[Finding]) -> None:
    if warnings := [each for each in findings if each.severity == "warning"]:
        log.warning("%s", in_words(warnings, None))
