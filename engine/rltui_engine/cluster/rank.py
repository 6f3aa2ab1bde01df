"""One worker process, from its first second to its calls. Ray wraps this class; it needs no Ray itself."""

import faulthandler
import gc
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
from pkgutil import resolve_name
from typing import Any

from rltui_engine.cluster.base import Progress
from rltui_engine.cluster.environment import RankInfo, set_worker_environment
from rltui_engine.cluster.telemetry import Beat, Telemetry
from rltui_engine.machine.meters import CpuMeter, GpuMeter
from rltui_engine.runs.failure import RunFailure, explained

# These go by name, as they import torch: a worker sets its variables first, and the driver never loads it.
WORKER_CLASS = "rltui_engine.workers.worker:Worker"
_JOIN_GROUP = "rltui_engine.cluster.process_group:join_group"
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


@dataclass(frozen=True)
class Reply:
    """A call's result, with the progress that the worker had made by its end."""

    value: Any
    done: int = 0
    tokens: int = 0


@dataclass(frozen=True)
class Crash:
    """An exception as plain data: the driver has no torch with which to unpickle one."""

    time: float
    text: str
    explained: RunFailure | None

    @classmethod
    def of(cls, problem: BaseException) -> "Crash":
        text = "".join(traceback.format_exception(problem))
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)
        return cls(time.time(), text, explained(problem, text))


class Rank:
    """Sets up one worker process, and passes the driver's calls on to its `Worker`.

    In order: `listen` (rank 0, if there is no meeting file), `prepare`, `join`, then `call`s.
    """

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
        """Opens rank 0's port for the others to meet at. Torch's own would bind every interface."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._rendezvous = socket.create_server((address, 0), family=family, backlog=socket.SOMAXCONN)
        return self._rendezvous.getsockname()[1]

    def prepare(
        self,
        info: RankInfo,
        publish: Callable[[Beat], None],
        logs: Path | None = None,
        settings: Mapping[str, str] | None = None,
        working_folder: Path | None = None,
        stack_seconds: float = 60,
    ) -> None:
        """Does the part of the start that needs no other rank. Importing torch takes most of its time."""
        if logs is not None:
            _write_output_to(logs / f"worker-{info.rank}.log")
        if working_folder is not None:
            os.chdir(working_folder)
        os.environ.update(settings or {})
        set_worker_environment(info)
        self._info = info
        self._meter = GpuMeter() if info.device == "cuda" else CpuMeter(info.thread_count)
        self.telemetry = Telemetry(info.rank, self._meter, self.progress, publish, stack_seconds)
        self.telemetry.start()
        self._join_group, self._build_worker = _import_without_collecting(_JOIN_GROUP, self._worker_class)

    def join(self) -> None:
        device, bridge = self._join_group(self._info, self._rendezvous, self._meter)
        self.worker = self._build_worker(device, self.progress, bridge)

    def call(self, phase: int, method: str, args: tuple[Any, ...]) -> Any:
        self.telemetry.enter_phase(phase)
        result = getattr(self.worker, method)(*args)
        if isinstance(self._meter, GpuMeter):
            self._meter.after_call()
        return result


def _import_without_collecting(*names: str) -> list[Any]:
    """Imports with the collector off: it would scan the million lasting objects of torch over and over."""
    gc.disable()
    try:
        return [resolve_name(name) for name in names]
    finally:
        gc.freeze()
        gc.enable()


def _write_output_to(path: Path) -> None:
    """Sends this process's output to its log. Where the node can't see that, Ray relays it to the driver."""
    with suppress(OSError), path.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    faulthandler.enable(2)
    logging.basicConfig(format=LOG_FORMAT)
    logging.getLogger("rltui_engine").setLevel(logging.INFO)
