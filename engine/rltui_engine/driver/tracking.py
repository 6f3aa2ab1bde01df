"""A tracker's process: `python -m rltui_engine.driver.tracking NAME RUN_FOLDER OFFSET`.

It copies events from OFFSET on until its standard input closes, which the driver's death also does.
"""

from __future__ import annotations

import importlib.util
import os
import select
import signal
import sys
from collections.abc import Callable
from typing import Protocol

from rltui_engine.preflight.trackers import wandb_project
from rltui_engine.runs.events import EvalEvent, StartedEvent, StepEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.source import FolderSource

POLL_SECONDS = 1.0
LAST_SECONDS = 25  # for flushing once the driver is gone


class Tracker(Protocol):
    def start(self, step: int) -> None: ...

    def log(self, step: int, metrics: dict[str, float], time: float) -> None: ...

    def close(self, succeeded: bool) -> None: ...


class TensorBoard:
    def __init__(self, folder: RunFolder) -> None:
        sys.modules["torch"] = None  # type: ignore[assignment]  # tensorboardX would load it for nothing
        from tensorboardX import SummaryWriter

        self._open = lambda **options: SummaryWriter(
            str(folder.path / "tensorboard"), flush_secs=5, **options
        )
        self._writer: SummaryWriter | None = None

    def start(self, step: int) -> None:
        # With --load_fast=false, TensorBoard hides what an earlier launch wrote from purge_step on.
        self._writer = self._open(purge_step=step + 1 if step else 0, filename_suffix=f".{os.getpid()}")

    def log(self, step: int, metrics: dict[str, float], time: float) -> None:
        self._writer = self._writer or self._open()
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step, walltime=time)

    def close(self, succeeded: bool) -> None:
        if self._writer:
            self._writer.close()


class WeightsAndBiases:
    def __init__(self, folder: RunFolder) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        config = folder.config()
        self._run = wandb.init(
            project=wandb_project(config.log),
            name=os.environ.get("WANDB_NAME") or folder.name,
            id=os.environ.get("WANDB_RUN_ID") or folder.info().id or None,
            resume="allow",
            config=config.to_json(),
            dir=os.environ.get("WANDB_DIR") or str(folder.path),
            settings=wandb.Settings(console="off", disable_git=True, save_code=False),
        )
        # W&B's own step can't go back, which a resume from an earlier checkpoint needs.
        self._run.define_metric("*", step_metric="step")

    def start(self, step: int) -> None:
        pass

    def log(self, step: int, metrics: dict[str, float], time: float) -> None:
        self._run.log({"step": step, **metrics})

    def close(self, succeeded: bool) -> None:
        self._run.finish(exit_code=0 if succeeded else 1)


TRACKERS: dict[str, tuple[Callable[[RunFolder], Tracker], str]] = {
    "tensorboard": (TensorBoard, "tensorboardX"),
    "wandb": (WeightsAndBiases, "wandb"),
}


def copy_new_events(follower: Follower, tracker: Tracker) -> None:
    while True:
        for event in follower.poll():
            if isinstance(event, StartedEvent):
                tracker.start(event.step)
            elif isinstance(event, StepEvent | EvalEvent):
                prefix = "eval/" if isinstance(event, EvalEvent) else ""
                metrics = {prefix + name: value for name, value in event.metrics.items() if value is not None}
                tracker.log(event.step, metrics, event.time)
        if follower.caught_up:
            return


def main(name: str, path: str, offset: str) -> None:
    kind, package = TRACKERS[name]
    if importlib.util.find_spec(package) is None:
        sys.exit(f"{package} is not installed (pip install 'rltui[{name}]')")
    folder = RunFolder(path)
    follower = Follower(FolderSource(folder), folder.name, int(offset))
    tracker = kind(folder)
    while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
        copy_new_events(follower, tracker)
    signal.alarm(LAST_SECONDS)
    copy_new_events(follower, tracker)
    tracker.close(succeeded=sys.stdin.read() == "done")


if __name__ == "__main__":
    main(*sys.argv[1:])
