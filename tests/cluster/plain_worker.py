"""A worker without a model, for tests of the group around it. It starts in a few seconds."""

import os
import time

import torch
import torch.distributed as dist

from rltui_engine.findings import refuse


class PlainWorker:
    def __init__(self, device, progress, bridge):
        self.progress = progress

    def variables(self):
        return dict(os.environ)

    def total(self, value):
        values = torch.tensor([float(value)])
        dist.all_reduce(values)
        return values.item()

    def work(self, items, seconds):
        for _ in range(items):
            time.sleep(seconds)
            self.progress.advance(done=1, tokens=10)

    def dawdle_then_meet(self, seconds):
        time.sleep(seconds)
        dist.barrier()

    def fail_or_meet(self, problem):
        if problem:
            raise RuntimeError(problem)
        dist.barrier()

    def refuse(self):
        raise refuse("no-weights", "The folder has no weights.")

    def hold_the_interpreter(self, seconds):
        """One call into C that computes for about this long and lets no other thread run."""
        began = time.process_time()
        sum(range(10**7))
        sum(range(int(10**7 * seconds / (time.process_time() - began))))


def __getattr__(name):
    """A worker that imports CutOffWorker has a link that never delivers an all-reduce from rank 1."""
    if name != "CutOffWorker":
        raise AttributeError(name)
    if os.environ["RANK"] == "1":
        dist.all_reduce = lambda _: time.sleep(600)
    return PlainWorker
