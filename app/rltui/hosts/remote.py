"""A machine at the other end of SSH, where `rltui serve` answers."""

from __future__ import annotations

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from rltui.hosts import wire
from rltui.hosts.base import HostCalls, LinkLost, LoginNeeded, Method
from rltui.hosts.connection import Connection
from rltui.hosts.remembered import launch_ticket
from rltui_engine.findings import error, note

if TYPE_CHECKING:
    from rltui.hosts.manifest import UploadManifest
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Purpose
    from rltui_engine.jobs.saved import SavedScores
    from rltui_engine.launch.combinations import Combination
    from rltui_engine.launch.inference import InferenceOptions, StartedJob
    from rltui_engine.launch.lifecycle import Launch
    from rltui_engine.launch.sweeping import Sweep
    from rltui_engine.preflight.facts import Facts
    from rltui_engine.runs.info import Step, TrialKind

RETRY_PAUSES = (0.5, 2.0, 4.0)
_TRAINING_PATHS = ("data.train", "checkpoint.dir")

Started = TypeVar("Started", "Launch", "Sweep")


class RemoteHost(Connection):
    """An SSH host. `PathCalls` brings in the check and the launcher, so it is imported only where needed."""

    def __getattr__(self, name: str) -> Method:
        """Gives each of `HostCalls`."""
        if call := wire.declared_calls(HostCalls).get(name):
            return functools.partial(self.call, call)
        raise AttributeError(name)

    def facts(self, draft: Draft, purpose: Purpose = "train", gpus: str | None = None) -> Facts:
        from rltui.hosts.service import PathCalls

        unused = _TRAINING_PATHS if purpose == "generate" else ()
        manifest = self._upload({key: value for key, value in draft.values.items() if key not in unused})
        facts = self.call(PathCalls.facts, draft, manifest, purpose, gpus)
        asked = draft.config.flat()  # the host saw its own paths in place of these
        return dataclasses.replace(facts, basis={key: asked[key] for key in facts.basis if key in asked})

    def launch(self, draft: Draft, name: str | None = None, gpus: str | None = None) -> Launch:
        from rltui.hosts.service import PathCalls

        return self._start(
            PathCalls.launch, draft=draft, manifest=self._upload(draft.values), name=name, gpus=gpus
        )

    def resume(self, run: str, overrides: Sequence[str] = (), gpus: str | None = None) -> Launch:
        from rltui.hosts.service import PathCalls

        return self._start(PathCalls.resume, run=run, **self._send_again(run, overrides), gpus=gpus)

    def launch_or_resume(self, draft: Draft, name: str, gpus: str | None = None) -> Launch:
        from rltui.hosts.service import PathCalls

        manifest = self._upload(draft.values)
        return self._start(PathCalls.launch_or_resume, draft=draft, manifest=manifest, name=name, gpus=gpus)

    def sweep(
        self,
        combinations: Sequence[Combination],
        name: str | None = None,
        gpus: str | None = None,
        go_on: bool = False,
    ) -> Sweep:
        from rltui.hosts.service import PathCalls

        manifests = [self._upload(each.draft.values) for each in combinations]
        return self._start(
            PathCalls.sweep, combinations=combinations, manifests=manifests, name=name, gpus=gpus, go_on=go_on
        )

    def fork(
        self,
        run: str,
        overrides: Sequence[str] = (),
        step: Step | None = None,
        name: str | None = None,
        gpus: str | None = None,
    ) -> Launch:
        from rltui.hosts.service import PathCalls

        sent = self._send_again(run, overrides)
        return self._start(PathCalls.fork, run=run, **sent, step=step, name=name, gpus=gpus)

    def export(self, run: str, output: str, step: Step | None = None, adapter: bool = False) -> str:
        from rltui.hosts.service import PathCalls

        return self.call(PathCalls.export, run, output, os.path.expanduser("~"), step, adapter)

    def start_inference(
        self, source: Draft | str, overrides: Sequence[str], options: InferenceOptions
    ) -> StartedJob:
        from rltui.hosts.service import PathCalls

        unused = (*_TRAINING_PATHS, *(["reward.functions"] if options.output else []))
        return self.call(PathCalls.start_inference, source, options, **self._send(source, overrides, unused))

    def score_responses(self, source: Draft | str, overrides: Sequence[str], file: str) -> SavedScores:
        from rltui.hosts.service import PathCalls

        return self.call(
            PathCalls.score_responses, source, file, **self._send(source, overrides, _TRAINING_PATHS)
        )

    def start_trial(self, draft: Draft, kind: TrialKind, gpus: str | None = None) -> str:
        from rltui.hosts.service import PathCalls

        return self.call(PathCalls.start_trial, draft, self._upload(draft.values), kind, gpus)

    def _upload(self, values: Mapping[str, Any]) -> UploadManifest:
        """Sends the files that a check will need."""
        from rltui.hosts.sending import send_files

        manifest = send_files(self, values)
        self.connect()
        self.report(f"checking the config on {self.name}")
        return manifest

    def _send(self, source: Draft | str, overrides: Sequence[str], unused: Sequence[str]) -> dict[str, Any]:
        """Arguments for a job on a config or a run."""
        if isinstance(source, str):
            return self._send_again(source, overrides)
        values = {key: value for key, value in source.values.items() if key not in unused}
        return {"overrides": [], "values": {}, "manifest": self._upload(values)}

    def _send_again(self, run: str, overrides: Sequence[str]) -> dict[str, Any]:
        """Arguments for a run that goes on. As on this machine, it reads the files as they are now."""
        from rltui.hosts.packing import sent_before
        from rltui_engine.config.loading import load_text
        from rltui_engine.runs.folder import REQUESTED_FILE

        plain, named = _split_off_paths(overrides)
        stored = load_text(self.read(run, REQUESTED_FILE).decode(errors="replace"), run)
        values = sent_before(stored.values, self.name) | named
        return {"overrides": plain, "values": values, "manifest": self._upload(values)}

    def _start(self, call: Callable[..., Started], **arguments: Any) -> Started:
        """Launches or resumes under an id. The host starts one run for one id, however often it is asked."""
        with launch_ticket(self.name, [call.__name__, wire.dump_arguments(arguments)]) as ticket:
            launch: Started = self._insist(call, arguments | {"launch_id": ticket.launch_id})
        if not ticket.is_retry:
            return launch
        message = f"This is the launch that was cut off earlier; {self.name} started it only once."
        return dataclasses.replace(launch, findings=[*launch.findings, note("launch-retried", message)])

    def _insist(self, call: Callable[..., Started], arguments: dict[str, Any]) -> Started:
        closings = self.closings
        for pause in (0.0, *RETRY_PAUSES):
            time.sleep(pause)
            try:
                return self.call(call, **arguments)
            except KeyboardInterrupt:
                self.abandon()
                raise
            except LinkLost as loss:
                if isinstance(loss, LoginNeeded) or self.closings != closings:
                    break
        message = (
            f"The connection to {self.name} was lost during the launch, so the run may have started. "
            "Try the same again: that can't start a second run."
        )
        raise LinkLost(error("launch-unanswered", message))


def _split_off_paths(overrides: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Splits off the overrides that name paths and reads them here, where relative paths start."""
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import SETTINGS

    plain: list[str] = []
    paths: dict[str, Any] = {}
    for override in overrides:
        values = Draft().with_overrides([override]).values
        if any(SETTINGS[key].path for key in values):
            paths |= values
        else:
            plain.append(override)
    return plain, paths
