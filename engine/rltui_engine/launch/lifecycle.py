"""Launching, resuming, forking, stopping, exporting and removing the runs of this machine."""

from __future__ import annotations

import contextlib
import fcntl
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import RIVALS, Config
from rltui_engine.config.writing import differences, format_override
from rltui_engine.findings import Finding, Refusal, has_errors, note, refuse
from rltui_engine.home import rltui_home
from rltui_engine.launch.checking import KnownFacts, check_going_on, check_launch, check_resume
from rltui_engine.launch.creating import create, default_names, numbered, require_free
from rltui_engine.launch.driver_process import signal_driver, start_driver
from rltui_engine.launch.exporting import export_checkpoint
from rltui_engine.launch.forking import write_fork
from rltui_engine.launch.pinning import pinned
from rltui_engine.launch.record import Plan, new_info, with_overrides, write_new, write_record
from rltui_engine.preflight.wording import draft_findings
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.folder import RunFolder, all_runs, check_name, find_folder, find_run, runs_folder
from rltui_engine.runs.info import AnyJob, RunInfo, Step
from rltui_engine.runs.summary import recorded_state

JOB_LIFETIME_SECONDS = 7 * 86400
EXIT_SECONDS = 30


@dataclass(frozen=True)
class Launch:
    name: str
    offset: int = 0  # where this launch's events start
    findings: list[Finding] = field(default_factory=list)  # warnings and notes
    completed_at: int | None = None  # the run's last step, if it was complete and nothing was started


@dataclass(frozen=True)
class Ready:
    """A launch that has passed its check, and has changed nothing yet."""

    plan: Plan
    start: Callable[[Plan], Launch]


def launch(
    draft: Draft, name: str | None = None, gpus: str | None = None, launch_id: str | None = None
) -> Launch:
    """Checks the draft and starts a detached driver. A repeated `launch_id` starts nothing."""
    return _start_once(launch_id, lambda: ready_to_launch(draft, name, gpus, launch_id))


def resume(
    run: str, overrides: Sequence[str] = (), gpus: str | None = None, launch_id: str | None = None
) -> Launch:
    """Goes on from the newest whole checkpoint. A refusal leaves the run as it was."""
    return _start_once(launch_id, lambda: _ready_to_resume(find_run(run), overrides, gpus, launch_id))


def launch_or_resume(
    draft: Draft, name: str, gpus: str | None = None, launch_id: str | None = None
) -> Launch:
    """Launches the run of exactly this name, resumes it with the draft's settings, or finds it complete."""
    return _start_once(launch_id, lambda: ready_to_continue(draft, name, gpus, launch_id))


def fork(
    run: str,
    overrides: Sequence[str] = (),
    step: Step | None = None,
    name: str | None = None,
    gpus: str | None = None,
    launch_id: str | None = None,
) -> Launch:
    """Starts a new run from a checkpoint of this one, which may be live. By default it is the newest."""
    with once(launch_id) as earlier:
        if earlier:
            return earlier[0]
        parent = find_run(run)
        require_free(name)
        with CheckpointStore(parent, parent.config()) as store:
            start = None if step == 0 else store.choose(step)
            plan = check_going_on(parent, start, overrides, gpus, launch_id, needs_steps=True)
            names = [name] if name else numbered(f"{parent.name[:80]}-fork")
            folder = create(runs_folder(), names, plan, partial(write_fork, parent, start, overrides, plan))
        return Launch(folder.name, folder.info().last_launch.offset or 0, plan.findings)


def start_job(config: Config, job: AnyJob, gpus: str | None = None) -> RunFolder:
    """Starts `generate`, `eval` or a trial in a folder that is not listed, and is deleted after a week."""
    jobs = rltui_home() / "jobs"
    for old in map(RunFolder, jobs.glob("*")):
        if time.time() - old.launched() > JOB_LIFETIME_SECONDS and not old.is_live():
            shutil.rmtree(old.path, ignore_errors=True)
    plan = Plan(Draft("job", config.flat()), pinned(config), [], gpus)
    return create(jobs, default_names("job"), plan, partial(write_new, plan, job=job))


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


def export(run: str | RunFolder, output: str, step: Step | None = None, adapter: bool = False) -> str:
    return str(export_checkpoint(_folder(run), output, step, adapter))


def ready_to_launch(
    draft: Draft, name: str | None, gpus: str | None, launch_id: str | None, known: KnownFacts | None = None
) -> Ready:
    def start(plan: Plan) -> Launch:
        names = [name] if name else default_names(draft.source)
        return Launch(create(runs_folder(), names, plan, partial(write_new, plan)).name, 0, plan.findings)

    require_free(name)
    return Ready(check_launch(draft, gpus, launch_id, 0, known), start)


def _ready_to_resume(
    folder: RunFolder, overrides: Sequence[str], gpus: str | None, launch_id: str | None
) -> Ready:
    def start(plan: Plan) -> Launch:
        with folder.hold_lock() as lock:
            if folder.info() != before:
                message = f"{folder.name} was resumed elsewhere just now. Look at it first."
                raise refuse("run-changed", message)
            info = before if before.id else new_info(folder.name, plan.draft)
            if folder.is_copy():
                _branch_off(folder, info, plan)
            info.overrides = with_overrides(info.overrides, overrides)
            write_record(folder, info, plan)
            offset = folder.events_size()
            start_driver(folder, lock, plan.gpus, plan.after)
        return Launch(folder.name, offset, plan.findings)

    _let_finish(folder)
    folder.hold_lock().close()  # refuses a live run before the slow check
    before = folder.info()
    return Ready(check_resume(folder, overrides, gpus, launch_id), start)


def ready_to_continue(
    draft: Draft, name: str, gpus: str | None, launch_id: str | None, known: KnownFacts | None = None
) -> Ready | Launch:
    """For a complete run there is nothing to start, and the answer says so."""
    check_name(name)
    folder = RunFolder(runs_folder() / name)
    if not folder.path.exists():
        return ready_to_launch(draft, name, gpus, launch_id, known)
    if has_errors(draft.findings):
        raise Refusal(*draft_findings(draft))
    # A setting that the draft leaves out stays as it is, so the fix of an earlier resume holds.
    changed = differences(draft.config, folder.requested().config)
    changed = {key: value for key, value in changed.items() if key in draft.values}
    state = recorded_state(folder)
    is_complete = state.status == "completed"
    if not (is_complete and changed.keys().isdisjoint(RIVALS)):
        try:
            overrides = [format_override(*each) for each in changed.items()]
            return _ready_to_resume(folder, overrides, gpus, launch_id)
        except Refusal as refusal:
            if not (is_complete and refusal.findings[0].code == "no-steps-left"):
                raise
    message = f"{name} ran with other values of {', '.join(changed)}. For these, choose another --name."
    findings = [note("settings-differ", message, *changed)] if changed else []
    return Launch(name, folder.events_size(), findings, state.step)


def _start_once(launch_id: str | None, prepare: Callable[[], Ready | Launch]) -> Launch:
    with once(launch_id) as earlier:
        ready = earlier[0] if earlier else prepare()
        return ready if isinstance(ready, Launch) else ready.start(ready.plan)


def _folder(run: str | RunFolder) -> RunFolder:
    return run if isinstance(run, RunFolder) else find_folder(run)


def _let_finish(folder: RunFolder) -> None:
    """A driver lives for a moment after its `finished` event, which a script may already have acted on."""
    deadline = time.monotonic() + EXIT_SECONDS
    while folder.is_live() and recorded_state(folder).finished and time.monotonic() < deadline:
        time.sleep(0.05)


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


@contextlib.contextmanager
def once(launch_id: str | None) -> Iterator[list[Launch]]:
    """Gives the launches that already have this id. A retry may arrive while the first try is checking."""
    if launch_id is None:
        yield []
        return
    runs_folder().mkdir(parents=True, exist_ok=True)
    with (runs_folder() / ".launching").open("ab") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        yield list(_launches_with(launch_id))


def _launches_with(launch_id: str) -> Iterator[Launch]:
    for folder in all_runs():
        with contextlib.suppress(Refusal, OSError):
            for each in folder.info().launches:
                if each.id == launch_id:
                    yield Launch(folder.name, each.offset or 0, each.findings)
