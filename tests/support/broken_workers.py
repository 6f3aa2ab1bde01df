"""Real workers with one thing broken in each, for `broken_driver`."""

import os
import resource
import threading

import psutil

from rltui_engine.cluster import process_group
from rltui_engine.workers import worker
from rltui_engine.workers.worker import Worker

NeverJoins = LeavesOutAWeight = Worker

if os.environ["BROKEN_WORKER"] == "NeverJoins" and os.environ["RANK"] == "1":
    process_group._store = lambda *_: threading.Event().wait()
if os.environ["BROKEN_WORKER"] == "LeavesOutAWeight":
    every_weight = worker.full_weights
    worker.full_weights = lambda *args, **more: (
        each for each in every_weight(*args, **more) if each[0] != "model.layers.1.mlp.down_proj.weight"
    )


class SamplerHangs(Worker):
    def decode(self, *_):
        threading.Event().wait()


class KeepsFirstWeights(Worker):
    def load(self, *args):
        packed, take, first = super().load(*args), self._sampler.load_weights, []

        def load_weights(weights):
            first[:] = first or [(name, weight.clone()) for name, weight in weights]
            take(first)

        self._sampler.load_weights = load_weights
        return packed


class ForgetsToRestore(Worker):
    def restore(self, folder):
        pass


class HasLittleMemory(Worker):
    """The kernel refuses an update more than SPARE_MIB beyond what the process holds."""

    def update(self, *args):
        before = resource.getrlimit(resource.RLIMIT_DATA)
        limit = psutil.Process().memory_info().data + int(os.environ["SPARE_MIB"]) * 2**20
        resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
        try:
            return super().update(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, before)
