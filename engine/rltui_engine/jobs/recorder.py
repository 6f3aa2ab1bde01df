"""Writes a training run down: its start, each step's samples, metrics and alerts, and its checkpoints."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from rltui_engine.findings import warning
from rltui_engine.jobs.alerts.monitor import AlertMonitor
from rltui_engine.jobs.alerts.policy import HUGE_REWARD
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.keeping import keep_step
from rltui_engine.jobs.learning import TrainResult
from rltui_engine.jobs.scheduler import Place
from rltui_engine.jobs.source import Batch
from rltui_engine.jobs.step_metrics import step_metrics
from rltui_engine.rewards.metrics import sources_among
from rltui_engine.runs.checkpoints import CheckpointStore, LoopState
from rltui_engine.runs.events import CheckpointEvent, EvalEvent, SamplesEvent, StartedEvent, StepEvent
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.follow import read_state
from rltui_engine.runs.info import INPUTS_CHANGED
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.state import RunState
from rltui_engine.workers.handles import TrainerHandle

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, context: JobContext, total_steps: int) -> None:
        """Announces the start, which is from the newest whole checkpoint if there is one."""
        self._context, self._progress, self._events = context, context.progress, context.progress.events
        self._store = CheckpointStore(context.folder, context.config)
        start = self._store.newest_whole()
        self.start_checkpoint = start.path if start else None
        # In the data, after the newest whole step.
        self.place = Place(start.state.position, start.state.pending) if start else Place()
        # The trainer's count of updates after that step, if its weights are sound.
        self._updates: list[int] | None = None
        step = self._progress.step = self._saved_step = start.step if start else 0
        workers, backend = context.workers.size, context.config.rollout.backend
        self._events.emit(StartedEvent(context.folder.name, step, total_steps, workers, backend, os.getpid()))
        for path, damage in self._store.damage.items():
            message = f"The checkpoint {path.name} is damaged: {damage}. Going on from step {step}."
            self._progress.alert(warning("checkpoint-damaged", message))
        past = read_state(FolderSource(context.folder), context.folder.name) if step else RunState()
        self.start_is_evaluated = step in past.evals.steps
        info = context.folder.info()
        self._launch = len(info.launches)
        for finding in info.last_launch.findings:
            if finding.code == INPUTS_CHANGED and finding not in [each.finding for each in past.alerts]:
                self._progress.alert(finding)
        self._alerts = AlertMonitor(context.config, self._progress)
        self._sources = set(sources_among(past.metrics))  # those with a metric of their own

    def record_step(self, trainer: TrainerHandle, step: int, batch: Batch, result: TrainResult) -> None:
        groups = batch.groups
        metrics = step_metrics(batch, result, self._progress, self._context.config, self._sources)
        self._updates, self._progress.step, self.place = trainer.updates_begun(), step, batch.place
        has_moved = self._events.follow_folder()
        path = keep_step(self._context, step, groups)
        self._events.emit(SamplesEvent(step, path))
        self._events.emit(StepEvent(step, metrics))
        if has_moved:
            raise self._moved()
        if result.failure:
            raise result.failure
        try:
            self._alerts.after_step(metrics, batch.drawn, self._store.steps())
        except RunFailure:
            # The gradients stay non-finite. Unless a reward explains that, the weights have diverged.
            if all(abs(reward) <= HUGE_REWARD for group in groups for reward in group.rewards):
                self._updates = None
            raise

    def record_eval(self, trainer: TrainerHandle, event: EvalEvent) -> None:
        if self._store.keeps_best and event.step and self._store.best_step(event.step) == event.step:
            self.checkpoint(trainer)
            self._store.prune(event.step)  # if it was saved before its eval, the last best is still there
        self._alerts.after_eval(event, self._store.steps())

    @contextmanager
    def saving_on_failure(self, trainer: TrainerHandle) -> Iterator[None]:
        """Saves the newest whole step before a failure ends the run, if the weights are still that step's."""
        try:
            yield
        except Exception as failure:
            phase, has_moved = self._progress.phase, self._events.follow_folder()
            try:
                is_worth_trying = self._updates and (phase.name != "checkpoint" or has_moved)
                if is_worth_trying and trainer.updates_begun() == self._updates:
                    self.checkpoint(trainer)
            except Exception as problem:
                log.warning("Step %d could not be saved after the failure: %s", self._progress.step, problem)
            self._progress.phase = phase  # the failure's message names it
            if has_moved:
                raise self._moved() from failure
            raise

    def _moved(self) -> RunFailure:
        message = (
            "The run's folder was moved or deleted while it ran, so the run ended. "
            f"What it has written since is in {self._context.folder.path}."
        )
        return RunFailure("run-moved", message)

    def checkpoint(self, trainer: TrainerHandle) -> None:
        """Saves the newest step, unless it is already saved."""
        step = self._progress.step
        if step == self._saved_step:
            return
        self._progress.begin_phase("checkpoint", step)
        staging = self._store.begin(step)
        try:
            trainer.save(staging)
        except Exception:
            self._store.abandon(staging)  # on a full disk, the failure itself needs room to be recorded
            raise
        saved = self._store.publish(
            staging, step, LoopState(self.place.position, self._launch, self.place.pending)
        )
        self._saved_step = step
        self._events.emit(CheckpointEvent(step, str(saved.path)))
