"""Where a run stands, and writing that down as events and checkpoints."""

from __future__ import annotations

import os

from rltui_engine.findings import warning
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.step import StepResult
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.workers.handles import Workers


class Bookkeeper:
    """Starts from the newest whole checkpoint, if there is one."""

    def __init__(self, context: JobContext, workers: Workers) -> None:
        self._context, self._workers = context, workers
        self._store = CheckpointStore(context.folder, context.config)
        self._start = self._store.newest_whole()
        self.step = self._saved_step = self._start.step if self._start else 0
        self.position = self._start.state["position"] if self._start else 0  # prompts consumed

    def announce_start(self, total_steps: int) -> None:
        context = self._context
        context.events.emit(
            "started",
            name=context.folder.name,
            step=self.step,
            total_steps=total_steps,
            workers=context.workers.size,
            backend=context.config.rollout.backend,
            pid=os.getpid(),
        )
        for path, damage in self._store.damage.items():
            message = f"The checkpoint {path.name} is damaged: {damage}. Going on from step {self.step}."
            finding = warning("checkpoint-damaged", message)
            context.events.emit("alert", **finding.to_json(), step=self.step, fix=None)

    def load_workers(self) -> None:
        self._context.workers.set_phase("loading", self.step)
        self._workers.load("train", self._start.path if self._start else None)
        self._workers.policy_version = self.step

    def record(self, result: StepResult) -> None:
        self.step += 1
        self.position += len(result.groups)
        self._context.events.write_samples(self.step, result.groups)
        self._context.events.emit("step", step=self.step, metrics=result.metrics)

    def checkpoint(self) -> None:
        """Does nothing if this step is already saved."""
        if self.step == self._saved_step:
            return
        self._context.workers.set_phase("checkpoint", self.step)
        staging = self._store.begin(self.step)
        try:
            self._workers.save(staging)
        except Exception:
            self._store.abandon(staging)  # on a full disk, the failure itself needs room to be recorded
            raise
        saved = self._store.publish(staging, self.step, {"position": self.position})
        self._saved_step = self.step
        self._context.events.emit("checkpoint", step=self.step, path=str(saved.path))
