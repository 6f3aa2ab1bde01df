"""The host's side of the calls that take the user's paths: it puts its own in their place."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from rltui.hosts import wire
from rltui.hosts.base import uninterrupted
from rltui.hosts.local import LocalHost
from rltui.hosts.manifest import UploadManifest
from rltui.hosts.store import FileStore
from rltui.hosts.unpacking import path_here, unpack
from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import SETTINGS, Purpose
from rltui_engine.config.writing import format_override
from rltui_engine.findings import Finding, Refusal, has_errors, refuse
from rltui_engine.jobs.saved import SavedScores
from rltui_engine.launch import lifecycle
from rltui_engine.launch.combinations import Combination
from rltui_engine.launch.inference import InferenceOptions, StartedJob, score_responses, start_inference
from rltui_engine.launch.lifecycle import Launch
from rltui_engine.launch.subject import Subject, find_subject
from rltui_engine.launch.sweeping import Sweep, sweep
from rltui_engine.preflight.facts import Facts
from rltui_engine.runs.folder import find_run
from rltui_engine.runs.info import Step, TrialKind


class PathCalls:
    """The calls that take paths. Each method declares one, for `Connection.call`, and answers it."""

    def wanted(self, hashes: list[str]) -> dict[str, int]:
        return FileStore().wanted(hashes)

    @uninterrupted
    def put(self, content_hash: str, offset: int, content: bytes, is_last: bool) -> bool:
        return FileStore().put(content_hash, offset, content, is_last)

    def facts(self, draft: Draft, manifest: UploadManifest, purpose: Purpose, gpus: str | None) -> Facts:
        placed, findings = _place(draft, manifest)
        facts = LocalHost().facts(placed, purpose, gpus)
        return replace(facts, findings=(*findings, *_not_explained(facts.findings, findings)))

    @uninterrupted
    def launch(
        self, draft: Draft, manifest: UploadManifest, name: str | None, gpus: str | None, launch_id: str
    ) -> Launch:
        placed, findings = _place_whole(draft, manifest)
        launch = lifecycle.launch(placed, name, gpus, launch_id)
        FileStore().tidy()
        return replace(launch, findings=[*launch.findings, *findings])

    @uninterrupted
    def launch_or_resume(
        self, draft: Draft, manifest: UploadManifest, name: str, gpus: str | None, launch_id: str
    ) -> Launch:
        placed, findings = _place_whole(draft, manifest)
        launch = lifecycle.launch_or_resume(placed, name, gpus, launch_id)
        return replace(launch, findings=[*launch.findings, *findings])

    @uninterrupted
    def sweep(
        self,
        combinations: list[Combination],
        manifests: list[UploadManifest],
        name: str | None,
        gpus: str | None,
        go_on: bool,
        launch_id: str,
    ) -> Sweep:
        placed, findings = [], []
        for each, manifest in zip(combinations, manifests, strict=True):
            draft, found = _place_whole(each.draft, manifest)
            placed.append(replace(each, draft=draft))
            findings += found
        started = sweep(placed, name, gpus, go_on, launch_id)
        return replace(started, findings=[*started.findings, *dict.fromkeys(findings)])

    @uninterrupted
    def resume(
        self,
        run: str,
        overrides: list[str],
        values: dict[str, Any],
        manifest: UploadManifest,
        gpus: str | None,
        launch_id: str,
    ) -> Launch:
        """Resumes a run. `values` are the overrides that hold paths, as the user's machine read them."""
        overrides, findings = _place_overrides(run, overrides, values, manifest)
        launch = lifecycle.resume(run, overrides, gpus, launch_id)
        return replace(launch, findings=[*launch.findings, *findings])

    @uninterrupted
    def fork(
        self,
        run: str,
        overrides: list[str],
        values: dict[str, Any],
        manifest: UploadManifest,
        step: Step | None,
        name: str | None,
        gpus: str | None,
        launch_id: str,
    ) -> Launch:
        overrides, findings = _place_overrides(run, overrides, values, manifest)
        launch = lifecycle.fork(run, overrides, step, name, gpus, launch_id)
        return replace(launch, findings=[*launch.findings, *findings])

    def start_inference(
        self,
        source: Draft | str,
        options: InferenceOptions,
        overrides: list[str],
        values: dict[str, Any],
        manifest: UploadManifest,
    ) -> StartedJob:
        subject, findings = _place_subject(source, overrides, values, manifest)
        output = options.output and path_here(options.output, manifest.home, is_output=True)
        job = start_inference(subject, replace(options, output=output))
        return replace(job, findings=[*job.findings, *findings])

    def score_responses(
        self,
        source: Draft | str,
        file: str,
        overrides: list[str],
        values: dict[str, Any],
        manifest: UploadManifest,
    ) -> SavedScores:
        subject, findings = _place_subject(source, overrides, values, manifest)
        scores = score_responses(subject.draft, path_here(file, manifest.home), lambda done, total: None)
        return replace(scores, findings=[*scores.findings, *findings])

    def start_trial(self, draft: Draft, manifest: UploadManifest, kind: TrialKind, gpus: str | None) -> str:
        return LocalHost().start_trial(_place_whole(draft, manifest)[0], kind, gpus)

    def abandon(self) -> None:
        """Ends a launch that is still checking, as Ctrl-C would if it were typed here."""
        os._exit(0)

    @uninterrupted
    def export(self, run: str, output: str, home: str, step: Step | None, adapter: bool) -> str:
        return lifecycle.export(run, path_here(output, home, is_output=True), step, adapter)


def _place(draft: Draft, manifest: UploadManifest) -> tuple[Draft, list[Finding]]:
    if unknown := [key for key in draft.values if key not in SETTINGS]:
        theirs = f"rltui {wire.rltui_version()} on {manifest.host}"
        raise refuse(
            "host-too-old", f"{theirs} doesn't know {', '.join(unknown)}. Upgrade it there.", *unknown
        )
    placed, findings = unpack(manifest, draft.values, FileStore())
    return replace(draft, values=draft.values | placed), findings


def _place_whole(draft: Draft, manifest: UploadManifest) -> tuple[Draft, list[Finding]]:
    """Refuses a draft that names a path which isn't here."""
    placed, findings = _place(draft, manifest)
    if has_errors(findings):
        raise Refusal(*findings)
    return placed, findings


def _place_overrides(
    run: str, overrides: list[str], values: dict[str, Any], manifest: UploadManifest
) -> tuple[list[str], list[Finding]]:
    """Adds an override for each setting of `values` whose paths here are not those that the run has."""
    placed, findings = unpack(manifest, values, FileStore())
    if has_errors(findings):
        raise Refusal(*findings)
    stored = find_run(run).requested().values
    changed = {key: value for key, value in (values | placed).items() if value != stored.get(key)}
    return [*overrides, *(format_override(key, value) for key, value in changed.items())], findings


def _place_subject(
    source: Draft | str, overrides: list[str], values: dict[str, Any], manifest: UploadManifest
) -> tuple[Subject, list[Finding]]:
    if isinstance(source, str):
        overrides, findings = _place_overrides(source, overrides, values, manifest)
    else:
        source, findings = _place_whole(source, manifest)
    return find_subject(source, overrides), findings


def _not_explained(found: tuple[Finding, ...], explained: list[Finding]) -> list[Finding]:
    """Drops errors that are explained already: a missing path fails the probes too, which know less."""
    keys = {key for finding in explained if finding.severity == "error" for key in finding.keys}
    return [finding for finding in found if finding.severity != "error" or keys.isdisjoint(finding.keys)]
