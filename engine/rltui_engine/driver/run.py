"""A driver's life: take the lock, start the workers, run the job, free the devices, say how it ended."""

import faulthandler
import logging
import os
from functools import partial
from pathlib import Path

from rltui_engine.cluster.guards import make_scratch_folder
from rltui_engine.cluster.rank import LOG_FORMAT
from rltui_engine.cluster.ray_group import RayGroup, start_workers
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.driver.job import Job, explain
from rltui_engine.driver.signals import Requests
from rltui_engine.driver.trackers import Trackers
from rltui_engine.driver.watchdog import start_watchdog
from rltui_engine.findings import Refusal
from rltui_engine.jobs.context import JobContext, Outcome
from rltui_engine.jobs.stages import Stages
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.events import FinishedEvent
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.folder import LOCK_VARIABLE, RunFolder
from rltui_engine.runs.info import AnyJob, TrialJob
from rltui_engine.runs.progress import RunProgress
from rltui_engine.runs.writer import EventWriter

# A job that is cut short gets this long to run its `finally` blocks.
UNWIND_SECONDS = 1

log = logging.getLogger(__name__)


def drive(path: str, requests: Requests) -> int:
    """Returns the driver's exit status."""
    faulthandler.enable()
    logging.basicConfig(format=LOG_FORMAT)
    logging.getLogger("rltui_engine").setLevel(logging.INFO)
    folder = RunFolder(path)
    try:
        lock = _take_lock(folder)
    except (Refusal, OSError) as problem:
        log.error("%s", problem)
        return 2
    progress = RunProgress(EventWriter(folder))
    config: ResolvedConfig | None = None
    trackers = Trackers(progress)
    try:
        progress.begin_phase("starting", 0)
        scratch = make_scratch_folder()
        start_watchdog(scratch, lock)
        config = folder.config().resolved()
        result = _run_job(config, folder, progress, requests, scratch, trackers)
    except Exception as problem:
        result = explain(problem, config, progress)
    trackers.close(succeeded=isinstance(result, Outcome))  # first, so that their alerts are still written
    _finish(result, progress)
    return int(isinstance(result, RunFailure))


def _take_lock(folder: RunFolder) -> int:
    """The launcher hands its lock over, so that the run is never unlocked in between."""
    if handed := os.environ.pop(LOCK_VARIABLE, None):
        os.set_inheritable(int(handed), False)
        return int(handed)
    with folder.hold_lock() as file:
        return os.dup(file.fileno())


def _run_job(
    config: ResolvedConfig,
    folder: RunFolder,
    progress: RunProgress,
    requests: Requests,
    scratch: Path,
    trackers: Trackers,
) -> Outcome | RunFailure:
    folder.logs.mkdir(exist_ok=True)
    asked, stages = folder.info().job, Stages(progress.events)
    store = CheckpointStore(folder, config) if asked is None else None
    if store:
        resumed = store.newest_whole(checksums=False)
        progress.step = resumed.step if resumed else 0
        trackers.start(config.log.trackers)
    if config.rollout.workers:
        progress.split()
    with start_workers(config, progress, folder.logs, scratch, store.root if store else None) as workers:
        context = JobContext(config, folder, progress, requests.stop, workers)
        job = Job(partial(_work, workers, asked, stages), context)
        job.start()
        result = job.supervise(workers, requests, stages)
    job.join(UNWIND_SECONDS)
    return result


def _work(workers: RayGroup, asked: AnyJob | None, stages: Stages, context: JobContext) -> Outcome:
    """Runs the job. It imports here, on its own thread, while the workers start."""
    if isinstance(asked, TrialJob):
        stages.begin("ray")
    workers.connected.wait()  # until then, HOME and the working folder are Ray's
    if isinstance(asked, TrialJob):
        from rltui_engine.jobs.trial import run_trial

        return run_trial(context, asked.kind, stages, workers.prepared)
    if asked:
        from rltui_engine.jobs.inference import run_job

        return run_job(context, asked)
    from rltui_engine.jobs.loop import train

    return train(context)


def _finish(result: Outcome | RunFailure, progress: RunProgress) -> None:
    if isinstance(result, Outcome):
        log.info("The run %s at step %d", result.status, result.step)
        progress.events.emit(FinishedEvent(result.status, result.step))
        return
    try:  # first, since on a full disk the log would take the space that was kept for this
        progress.events.emit(FinishedEvent("failed", progress.step, result.code, result.message, result.fix))
    finally:
        log.error("The run failed: %s\n%s", result.message, result.details)
