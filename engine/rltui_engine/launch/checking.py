"""Checks a launch, and gives its plan: for a new run, or for one that goes on from a checkpoint."""

from __future__ import annotations

import dataclasses
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rltui_engine.config.loading import Draft
from rltui_engine.findings import Refusal, note
from rltui_engine.launch import inputs, resuming
from rltui_engine.launch.pinning import launched_config, launched_draft, pinned
from rltui_engine.launch.record import Plan
from rltui_engine.preflight.wording import draft_findings
from rltui_engine.runs.checkpoints import Checkpoint, CheckpointStore
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.summary import recorded_state

if TYPE_CHECKING:
    from rltui_engine.preflight.facts import Facts

KnownFacts = dict[tuple[str, bool], "Facts"]  # what checks of several drafts at once may share


def check_launch(
    draft: Draft,
    gpus: str | None,
    launch_id: str | None,
    reclaimable_bytes: int = 0,
    known: KnownFacts | None = None,
) -> Plan:
    from rltui_engine.machine.hardware import detect_hardware
    from rltui_engine.preflight.check import check

    hardware = detect_hardware(gpus)
    report = check(draft, hardware, reclaimable_bytes=reclaimable_bytes, known=known)
    if not report.ok or report.config is None:
        raise Refusal(*report.findings, fix=report.fix)
    config = pinned(report.config)
    read = inputs.fingerprints(config)
    return Plan(draft, config, list(report.findings), gpus, launch_id, hardware, report, read)


def check_resume(
    folder: RunFolder, overrides: Sequence[str], gpus: str | None, launch_id: str | None
) -> Plan:
    store = CheckpointStore(folder, launched_draft(folder, overrides).config)
    start = store.newest_whole(checksums=False)  # the driver reads every byte
    completed = recorded_state(folder).status == "completed"
    plan = check_going_on(folder, start, overrides, gpus, launch_id, completed, store.bytes_in_root())
    return dataclasses.replace(plan, findings=[*resuming.remarks_on_start(store, start), *plan.findings])


def check_going_on(
    folder: RunFolder,
    start: Checkpoint | None,
    overrides: Sequence[str],
    gpus: str | None,
    launch_id: str | None,
    needs_steps: bool,
    reclaimable_bytes: int = 0,
) -> Plan:
    """The run's settings with overrides, for a resume or a fork. Without `start`, any may change."""
    from rltui_engine.data.order import total_steps

    saved, draft = launched_config(folder), launched_draft(folder, overrides)
    if start and (conflicts := resuming.contradictions(saved, draft.config, start.step)):
        raise Refusal(*draft_findings(draft), *conflicts)
    findings = resuming.remarks_on_order(saved, draft.config) if start else []
    draft, kept = inputs.with_kept_code(folder, draft)
    findings += kept
    if gpus is None and (gpus := _earlier_gpus(folder)):
        findings.append(note("same-gpus", f"Using --gpus {gpus}, as before."))
    plan = check_launch(draft, gpus, launch_id, reclaimable_bytes)
    if start:
        findings += inputs.changes(folder, saved, start, plan.inputs)
    if start and plan.report:
        rows = (plan.report.data and plan.report.data.rows) or 0
        resuming.require_steps_left(folder.name, start.step, total_steps(plan.config, rows), needs_steps)
    requested = folder.requested().with_overrides(overrides)
    return dataclasses.replace(plan, draft=requested, findings=[*plan.findings, *findings])


def _earlier_gpus(folder: RunFolder) -> str | None:
    """A pasted `rltui resume` must not spread onto cards that the run was kept off."""
    last = folder.info().last_launch
    return last.gpus if last.host == socket.gethostname() else None
