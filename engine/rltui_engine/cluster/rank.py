"""One worker process, from its first second to its calls. Ray wraps this class; it needs no Ray itself."""

import faulthandler
import gc
import importlib
import logging
import os
import socket
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rltui_engine.cluster.base import Progress
from rltui_engine.cluster.devices import GpuMeter, meter_for
from rltui_engine.cluster.environment import Seat, enter_seat
from rltui_engine.cluster.process_group import join_group, open_rendezvous
from rltui_engine.cluster.telemetry import Beat, Telemetry
from rltui_engine.findings import Refusal
from rltui_engine.runs.failure import RunFailure

WORKER_CLASS = "rltui_engine.workers.worker:Worker"
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


@dataclass(frozen=True)
class Reply:
    value: Any
    done: int = 0
    tokens: int = 0


@dataclass(frozen=True)
class Crash:
    """An exception as plain data: the driver has no torch with which to unpickle one."""

    time: float
    text: str
    explained: tuple[str, str, list[str] | None] | None

    @classmethod
    def of(cls, problem: BaseException) -> "Crash":
        text = "".join(traceback.format_exception(problem))
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)
        if isinstance(problem, RunFailure):
            return cls(time.time(), text, (problem.code, problem.message, problem.fix))
        if isinstance(problem, Refusal):
            return cls(time.time(), text, (problem.findings[0].code, str(problem), problem.fix))
        return cls(time.time(), text, None)


class Rank:
    """In order: `listen` (rank 0, if the seat has no meeting file), `prepare`, `join`, then `call`s."""

    def __init__(self, worker_class: str = WORKER_CLASS) -> None:
        self._worker_class = worker_class
        self._rendezvous: socket.socket | None = None
        self.progress = Progress()

    def attempt(self, step: str, *args: Any) -> Reply | Crash:
        """Runs one of the other methods, and never raises."""
        try:
            return Reply(getattr(self, step)(*args), self.progress.done, self.progress.tokens)
        except (Exception, SystemExit) as problem:
            return Crash.of(problem)

    def listen(self, address: str) -> int:
        self._rendezvous = open_rendezvous(address)
        return self._rendezvous.getsockname()[1]

    def prepare(
        self,
        seat: Seat,
        publish: Callable[[Beat], None],
        logs: Path | None = None,
        settings: Mapping[str, str] | None = None,
        stack_seconds: float = 60,
    ) -> None:
        """Everything that needs no other rank, of which importing torch is the longest part."""
        if logs is not None:
            _write_output_to(logs / f"worker-{seat.rank}.log")
        os.environ.update(settings or {})
        enter_seat(seat)
        self._seat, self._meter = seat, meter_for(seat)
        self.telemetry = Telemetry(seat.rank, self._meter, self.progress, publish, stack_seconds)
        self.telemetry.start()
        self._build_worker = _import_without_collecting(self._worker_class)

    def join(self) -> None:
        import torch

        device = join_group(self._seat, self._rendezvous)
        if isinstance(self._meter, GpuMeter):
            self._meter.use_torch(torch.cuda)
        self.worker = self._build_worker(device, self.progress)

    def call(self, phase: int, method: str, args: tuple[Any, ...]) -> Any:
        self.telemetry.enter_phase(phase)
        return getattr(self.worker, method)(*args)


def _import_without_collecting(name: str) -> Any:
    """Torch and transformers make a million lasting objects, which the collector would scan over and over."""
    module, _, attribute = name.partition(":")
    gc.disable()
    try:
        importlib.import_module("torch.distributed")
        return getattr(importlib.import_module(module), attribute)
    finally:
        gc.freeze()
        gc.enable()


def _write_output_to(path: Path) -> None:
    """On a node that doesn't see the run's folder, output stays with Ray, which sends it to the driver."""
    with suppress(OSError), path.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    faulthandler.enable(2)
    logging.basicConfig(format=LOG_FORMAT)
    logging.getLogger("rltui_engine").setLevel(logging.INFO)
