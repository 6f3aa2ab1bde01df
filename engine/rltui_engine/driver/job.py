"""Runs the training loop or an inference job on a thread, so that nothing it does can delay an ending."""

from __future__ import annotations

import logging
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rltui_engine.driver.signals import Requests
from rltui_engine.findings import Refusal
from rltui_engine.jobs.context import JobContext, Outcome
from rltui_engine.runs.events import EventWriter
from rltui_engine.runs.failure import Fault, RunFailure, diagnose

if TYPE_CHECKING:
    from rltui_engine.cluster.ray_group import RayGroup
    from rltui_engine.config.schema import Config
    from rltui_engine.runs.folder import RunFolder

POLL_SECONDS = 0.1
_NOTHING_TO_SAVE = ("starting", "loading")

log = logging.getLogger(__name__)


class DriverEvents(EventWriter):
    """Knows how far the run has got, and writes nothing after `finished`, whatever still runs."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self.step = 0
        self.phase_name, self.phase_step = "starting", 0
        self.work_began = False
        self._ended = False
        self.listeners.append(self._note)

    def emit(self, type: str, /, **fields: Any) -> None:
        with self._mutex:
            if not self._ended:
                self._ended = type == "finished"
                super().emit(type, **fields)

    def _note(self, event: dict[str, Any]) -> None:
        if event["type"] in ("started", "step"):
            self.step = event["step"]
        elif event["type"] == "phase":
            self.phase_name, self.phase_step = event["name"], event["step"]
            self.work_began |= event["name"] not in _NOTHING_TO_SAVE


class Job(threading.Thread):
    def __init__(
        self, work: Callable[[JobContext], Outcome], context: JobContext, events: DriverEvents
    ) -> None:
        super().__init__(name="job", daemon=True)
        self._work, self._context, self._events = work, context, events
        self._result: Outcome | RunFailure | None = None

    def run(self) -> None:
        try:
            self._result = self._work(self._context)
        except BaseException as problem:
            self._result = explain(problem, self._context.config, self._events)

    def supervise(self, workers: RayGroup, requests: Requests) -> Outcome | RunFailure:
        """Waits until the job ends, a worker is lost, or a stop needs no checkpoint."""
        while True:
            self.join(POLL_SECONDS)
            if result := self._result or workers.failure:
                return result
            if requests.stop_now.is_set() or (requests.stop.is_set() and not self._events.work_began):
                log.info("Stopping at once, in the %s phase", self._events.phase_name)
                return Outcome("stopped", self._events.step)


def explain(problem: BaseException, config: Config, events: DriverEvents) -> RunFailure:
    """Every failure takes its traceback along, for the log."""
    text = "".join(traceback.format_exception(problem))
    if isinstance(problem, RunFailure):
        return RunFailure(problem.code, problem.message, problem.fix, problem.details or text)
    if isinstance(problem, Refusal):
        return RunFailure(problem.findings[0].code, str(problem), problem.fix, text)
    return diagnose(Fault("driver-error", text, events.phase_name, step=events.phase_step), config)
