"""Runs the training loop or an inference job on a thread, so that nothing it does can delay an ending."""

from __future__ import annotations

import logging
import threading
import traceback
from collections.abc import Callable

from rltui_engine.cluster.ray_group import RayGroup
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.driver.signals import Requests
from rltui_engine.jobs.context import JobContext, Outcome
from rltui_engine.jobs.stages import Stages
from rltui_engine.runs.failure import Fault, RunFailure, diagnose, explained
from rltui_engine.runs.progress import START_PHASES, RunProgress

POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


class Job(threading.Thread):
    def __init__(self, work: Callable[[JobContext], Outcome], context: JobContext) -> None:
        super().__init__(name="job", daemon=True)
        self._work, self._context = work, context
        self._result: Outcome | RunFailure | None = None

    def run(self) -> None:
        try:
            self._result = self._work(self._context)
        except BaseException as problem:
            self._result = explain(problem, self._context.config, self._context.progress)

    def supervise(self, workers: RayGroup, requests: Requests, stages: Stages) -> Outcome | RunFailure:
        """Waits until the job ends, a worker is lost, a stage hangs, or a stop needs no checkpoint."""
        progress = self._context.progress
        while True:
            self.join(POLL_SECONDS)
            if result := self._result or workers.failure or stages.overdue(workers):
                return result
            if requests.stop_now.is_set() or (requests.stop.is_set() and progress.phase.name in START_PHASES):
                log.info("Stopping at once, in the %s phase", progress.phase.name)
                return Outcome("stopped", progress.step)


def explain(problem: BaseException, config: ResolvedConfig | None, progress: RunProgress) -> RunFailure:
    """Turns an exception into the run's failure, with its traceback for the log."""
    text = "".join(traceback.format_exception(problem))
    fault = Fault("driver-error", text, progress.phase.name, step=progress.phase.step)
    return explained(problem, text) or diagnose(fault, config)
