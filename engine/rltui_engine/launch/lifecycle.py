"""Launching, resuming, stopping, exporting and removing the runs of this machine."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import re
import secrets
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import Config
from rltui_engine.findings import Finding, Refusal, note, refuse, suggest
from rltui_engine.home import rltui_home
from rltui_engine.launch import inputs, resuming
from rltui_engine.launch.driver_process import signal_driver, start_driver
from rltui_engine.launch.exporting import export_checkpoint
from rltui_engine.launch.pinning import launched_config, launched_draft, pinned
from rltui_engine.launch.record import Plan, new_info, write_record
from rltui_engine.preflight.wording import draft_findings
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.folder import RunFolder, all_runs, check_name, find_run, runs_folder
from rltui_engine.runs.info import AnyJob, RunInfo
from rltui_engine.runs.summary import recorded_state

JOB_LIFETIME_SECONDS = 7 * 86400
EXIT_SECONDS = 30


@dataclass(frozen=True)
class Launch:
    name: str
    offset: int = 0  # where this launch's events start
    findings: list[Finding] = field(default_factory=list)  # warnings and notes


def launch(
    draft: Draft, name: str | None = None, gpus: str | None = None, launch_id: str | None = None
) -> Launch:
    """Checks the draft and starts a detached driver. A repeated `launch_id` starts nothing."""
    with _once(launch_id) as earlier:
        if earlier:
            return earlier
        if name is not None:
            check_name(name)
            if (runs_folder() / name).exists():
                raise _name_taken(name)
        plan = _check(draft, gpus, launch_id)
        folder = _create(runs_folder(), [name] if name else _default_names(draft.source), plan)
        return Launch(folder.name, 0, plan.findings)


def resume(
    run: str, overrides: Sequence[str] = (), gpus: str | None = None, launch_id: str | None = None
) -> Launch:
    """Goes on from the newest whole checkpoint. A refusal leaves the run as it was."""
    with _once(launch_id) as earlier:
        if earlier:
            return earlier
        folder = find_run(run)
        _let_finish(folder)
        folder.hold_lock().close()  # refuses a live run before the slow check
        info = folder.info()
        plan = _check_resume(folder, overrides, gpus, launch_id)
        with folder.hold_lock() as lock:
            if folder.info() != info:
                raise refuse(
                    "run-changed", f"{folder.name} was resumed elsewhere just now. Look at it first."
                )
            info = info if info.id else new_info(folder.name, plan.draft)
            if folder.is_copy():
                _branch_off(folder, info, plan)
            by_key = {each.partition("=")[0]: each for each in (*info.overrides, *overrides)}
            info.overrides = list(by_key.values())
            write_record(folder, info, plan)
            offset = folder.events_size()
            start_driver(folder, lock, plan.gpus)
        return Launch(folder.name, offset, plan.findings)


def start_job(config: Config, job: AnyJob, gpus: str | None = None) -> RunFolder:
    """Starts `generate`, `eval` or a trial in a folder that is not listed, and is deleted after a week."""
    jobs = rltui_home() / "jobs"
    for old in map(RunFolder, jobs.glob("*")):
        if time.time() - old.launched() > JOB_LIFETIME_SECONDS and not old.is_live():
            shutil.rmtree(old.path, ignore_errors=True)
    plan = Plan(Draft("job", config.flat()), pinned(config), [], gpus)
    return _create(jobs, _default_names("job"), plan, job)


def request_stop(run: str | RunFolder, now: bool = False) -> None:
    """Returns once the driver has been told. A run that is not live is left alone."""
    signal_driver(_folder(run), now)


def remove(run: str | RunFolder) -> None:
    """Links are removed, never followed, and checkpoints in a checkpoint.dir stay."""
    folder = _folder(run)
    _let_finish(folder)
    for interrupted in folder.path.parent.glob(".removed-*"):
        shutil.rmtree(interrupted, ignore_errors=True)
    with folder.hold_lock():
        doomed = folder.path.rename(folder.path.with_name(f".removed-{secrets.token_hex(4)}"))
    try:
        doomed.unlink() if doomed.is_symlink() else shutil.rmtree(doomed)
    except FileNotFoundError:
        shutil.rmtree(doomed, ignore_errors=True)  # another `rm` is sweeping it up too
    except OSError as problem:
        message = f"Part of {folder.name} can't be deleted ({problem.strerror}). What is left is in {doomed}."
        raise refuse("remove-failed", message) from None


def export(run: str | RunFolder, output: str, step: int | None = None, adapter: bool = False) -> str:
    return str(export_checkpoint(_folder(run), output, step, adapter))


def _folder(run: str | RunFolder) -> RunFolder:
    return run if isinstance(run, RunFolder) else find_run(run)


def _let_finish(folder: RunFolder) -> None:
    """A driver lives for a moment after its `finished` event, which a script may already have acted on."""
    deadline = time.monotonic() + EXIT_SECONDS
    while folder.is_live() and recorded_state(folder).finished and time.monotonic() < deadline:
        time.sleep(0.05)


def _check(draft: Draft, gpus: str | None, launch_id: str | None, reclaimable_bytes: int = 0) -> Plan:
    from rltui_engine.machine.hardware import detect_hardware
    from rltui_engine.preflight.check import check

    hardware = detect_hardware(gpus)
    report = check(draft, hardware, reclaimable_bytes=reclaimable_bytes)
    if not report.ok or report.config is None:
        raise Refusal(*report.findings, fix=report.fix)
    config = pinned(report.config)
    read = inputs.fingerprints(config)
    return Plan(draft, config, list(report.findings), gpus, launch_id, hardware, report, read)


def _check_resume(
    folder: RunFolder, overrides: Sequence[str], gpus: str | None, launch_id: str | None
) -> Plan:
    from rltui_engine.data.order import total_steps

    saved, draft = launched_config(folder), launched_draft(folder, overrides)
    store = CheckpointStore(folder, draft.config)
    start = store.newest_whole(checksums=False)  # the driver reads every byte
    completed = recorded_state(folder).status == "completed"
    if start and (conflicts := resuming.contradictions(saved, draft.config, start.step)):
        raise Refusal(*draft_findings(draft), *conflicts)
    findings = resuming.remarks(saved, draft.config, store, start)
    draft, kept = inputs.with_kept_code(folder, draft)
    findings += kept
    if gpus is None and (gpus := _earlier_gpus(folder)):
        findings.append(note("same-gpus", f"Using --gpus {gpus}, as before."))
    plan = _check(draft, gpus, launch_id, store.bytes_in_root())
    if start:
        findings += inputs.changes(folder, saved, start, plan.inputs)
    if start and plan.report:
        rows = (plan.report.data and plan.report.data.rows) or 0
        resuming.require_steps_left(folder.name, start.step, total_steps(plan.config, rows), completed)
    requested = folder.requested().with_overrides(overrides)
    return dataclasses.replace(plan, draft=requested, findings=[*plan.findings, *findings])


def _branch_off(folder: RunFolder, info: RunInfo, plan: Plan) -> None:
    """A copy becomes a run of its own, so that it shares no checkpoint folder and no tracker's run."""
    message = f"The folder of {folder.name} is a copy, so it goes on as a run of its own."
    plan.findings.append(note("run-copied", f"{message} The original's checkpoints are left alone."))
    info.name, info.id = folder.name, secrets.token_hex(4)
    try:
        CheckpointStore(folder, folder.config()).branch_off(info)
    except OSError as problem:
        message = f"{folder.name} is a copy, and its checkpoints can't get a folder of their own: {problem}."
        raise refuse("folder-unwritable", message, "checkpoint.dir") from None


def _earlier_gpus(folder: RunFolder) -> str | None:
    """A pasted `rltui resume` must not spread onto cards that the run was kept off."""
    last = folder.info().last_launch
    return last.gpus if last.host == socket.gethostname() else None


@contextlib.contextmanager
def _once(launch_id: str | None) -> Iterator[Launch | None]:
    """Gives the launch that already has this id. A retry may arrive while the first try is still checking."""
    if launch_id is None:
        yield None
        return
    runs_folder().mkdir(parents=True, exist_ok=True)
    with (runs_folder() / ".launching").open("ab") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        yield next(_launches_with(launch_id), None)


def _launches_with(launch_id: str) -> Iterator[Launch]:
    for folder in all_runs():
        with contextlib.suppress(Refusal, OSError):
            for each in folder.info().launches:
                if each.id == launch_id:
                    yield Launch(folder.name, each.offset or 0, each.findings)


def _default_names(source: str) -> Iterator[str]:
    stem = re.sub(r"[^\w.-]+", "-", re.sub(r"\.ya?ml$", "", Path(source).name), flags=re.ASCII)
    base = f"{stem.strip('-.')[:60] or 'run'}-{time.strftime('%m%d-%H%M')}"
    return (base if number == 1 else f"{base}-{number}" for number in count(1))


def _create(
    root: Path, names: Sequence[str] | Iterator[str], plan: Plan, job: AnyJob | None = None
) -> RunFolder:
    """The folder gets its name only when it is whole and locked, by a rename that can't replace a run."""
    staging = RunFolder(root / f".new-{secrets.token_hex(4)}")
    try:
        staging.path.mkdir(parents=True)
        with staging.hold_lock() as lock:
            for name in names:
                if _claim(staging, root / name, new_info(name, plan.draft, job), plan):
                    start_driver(folder := RunFolder(root / name), lock, plan.gpus)
                    return folder
        raise _name_taken(name)
    except OSError as problem:
        message = f"Can't start a run in {root}: {problem.strerror}. RLTUI_HOME chooses another folder."
        raise refuse("home-unwritable", message) from None
    finally:
        shutil.rmtree(staging.path, ignore_errors=True)


def _claim(staging: RunFolder, path: Path, info: RunInfo, plan: Plan) -> bool:
    if path.exists():
        return False
    write_record(staging, info, plan)
    try:
        staging.path.rename(path)
    except OSError:
        if path.exists():
            return False
        raise
    return True


def _name_taken(name: str) -> Refusal:
    return refuse(
        "run-exists",
        f"A run called {name} already exists. Choose another --name, "
        f"go on with it by {suggest('resume', name)}, or delete it by {suggest('rm', name)}.",
    )
