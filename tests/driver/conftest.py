"""The driver around a job, with a stand-in for the workers."""

import contextlib
import threading
from types import SimpleNamespace

import pytest

from rltui_engine.driver import run
from rltui_engine.jobs.context import Outcome

RESOLVED = [
    *("model.dtype=float32", "cluster.device=cpu", "cluster.workers=1", "train.shard_size=1"),
    *("rollout.backend=transformers", "rollout.tensor_parallel=1", "rollout.memory_fraction=0.1"),
    *("train.micro_batch_tokens=512", "train.gradient_checkpointing=false", "train.offload=none"),
    *("train.keep_layers=0", "train.keep_logits=false", "train.compile=false", "rollout.max_gap=1"),
]


@pytest.fixture
def drive(own_home, monkeypatch, tmp_path):
    monkeypatch.setattr(run, "start_watchdog", lambda *_: None)
    monkeypatch.setattr(run, "make_scratch_folder", lambda: tmp_path)
    monkeypatch.setattr(
        run, "start_workers", lambda *_: contextlib.nullcontext(SimpleNamespace(failure=None, connected=None))
    )
    monkeypatch.setattr(run, "_work", lambda *_: Outcome("completed", 0))
    monkeypatch.setattr(run.faulthandler, "enable", lambda: None)
    requests = SimpleNamespace(stop=threading.Event(), stop_now=threading.Event())
    return lambda folder: run.drive(str(folder.path), requests)
