"""Real Ray workers that all tests of the engine share, since each takes many seconds to start.

    group = shared_group(2)        # a WorkerGroup of two CPU ranks, started on first use
    group = shared_group(2, 1)     # the same, but the last rank only generates
    group.run(function, *args)     # function(worker, *args) inside each rank; results by rank
    group.events                   # the events that the group has written

A group that has lost a rank, or whose ranks are out of step, is replaced at the next `shared_group`.
"""

import atexit
import functools
import json
import os
import shutil
import signal
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from rltui_engine.cluster.connection import connect
from rltui_engine.cluster.guards import guard_environment, make_scratch_folder
from rltui_engine.cluster.monitor import Timeouts
from rltui_engine.cluster.rank import WORKER_CLASS
from rltui_engine.cluster.ray_group import RayGroup
from rltui_engine.config.schema import Config
from rltui_engine.machine.hardware import Hardware
from rltui_engine.planning.resolve import resolve
from rltui_engine.runs.folder import RunFolder
from tests.support.runs import progress_of

ROOT = Path(__file__).parents[2]
SLOTS = 12

_groups = {}
_cleanup = ExitStack()


class GroupForTests(RayGroup):
    def __init__(self, size, folder, timeouts, worker_class, backend="transformers", peers=1, samplers=0):
        config = Config().replace(
            {
                "cluster.device": "cpu",
                "cluster.workers": size,
                "rollout.backend": backend,
                "rollout.tensor_parallel": peers,
                "rollout.workers": samplers,
            }
        )
        self.folder = RunFolder(folder)
        self.folder.logs.mkdir(parents=True)
        self.progress = progress_of(self.folder)
        if samplers:
            self.progress.split()
        super().__init__(
            resolve(config, None, Hardware(), "train"),
            self.progress,
            self.folder.logs,
            timeouts,
            worker_class,
        )
        self._keeper = threading.Thread(target=self.serve, daemon=True)
        self._keeper.start()

    @property
    def events(self):
        return [json.loads(line) for line in self.folder.read("events.jsonl").split(b"\n")[:-1]]

    def run(self, function, *args, ranks=None):
        from ray import cloudpickle

        # pytest imports test modules under names that a worker may not find.
        module = sys.modules.get(function.__module__)
        if module and module.__name__.rpartition(".")[2].startswith("test_"):
            cloudpickle.register_pickle_by_value(module)
        self.call("__setattr__", "_test_function", function)
        for handle in self._actors.handles:
            handle.__ray_call__.remote(_bind_test_function)
        return self.call("_test_function", *args, ranks=ranks)

    def end(self):
        self.close()
        self._keeper.join(30)


def _bind_test_function(rank):
    rank.worker._test_function = functools.partial(rank.worker._test_function, rank.worker)


@functools.cache
def shared_ray() -> Path:
    """Starts this process's embedded Ray, and leaves its variables and signal handlers as they were."""
    scratch = make_scratch_folder()
    _cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # Ray would start a process for each slot at once; here they start when a group needs them.
    with mock.patch.dict(os.environ, PYTHONPATH=path, RAY_enable_worker_prestart="0"):
        guard_environment(embedded=True)
        _cleanup.enter_context(connect("local", SLOTS, 0, scratch, scratch))
    signal.signal(signal.SIGTERM, on_sigterm)
    atexit.register(_cleanup.close)  # after Ray's own hook, so that it runs before it
    return scratch


def _new_group(size, timeouts, worker_class, **settings):
    scratch = shared_ray()
    return GroupForTests(size, scratch / f"group-{os.urandom(4).hex()}", timeouts, worker_class, **settings)


def shared_group(size: int, samplers: int = 0) -> GroupForTests:
    """Call it on the main thread: Ray lives as long as the thread that started it."""
    key = size, samplers
    if key in _groups and _groups[key]._failure_of(range(size)):
        _groups.pop(key).end()
    if key not in _groups:
        _groups[key] = _new_group(size, Timeouts(), WORKER_CLASS, samplers=samplers)
        _cleanup.callback(_groups[key].end)
    return _groups[key]


@contextmanager
def private_group(size, worker_class=WORKER_CLASS, timeouts=Timeouts(), **settings):  # noqa: B008
    """A group on the shared Ray for one test to break."""
    group = _new_group(size, timeouts, worker_class, **settings)
    try:
        yield group
    finally:
        group.end()
