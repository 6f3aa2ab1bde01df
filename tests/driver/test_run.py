"""The driver around a job, with a stand-in for the workers."""

import contextlib
import threading
from types import SimpleNamespace

import pytest

from rltui_engine.driver import run, trackers
from rltui_engine.jobs.context import Outcome
from tests.support.runs import make_run, written

pytestmark = pytest.mark.usefixtures("own_home")

RESOLVED = [
    *("model.dtype=float32", "cluster.device=cpu", "cluster.workers=1", "train.shard_size=1"),
    *("rollout.backend=transformers", "rollout.tensor_parallel=1", "rollout.memory_fraction=0.1"),
    *("train.micro_batch_tokens=512", "train.gradient_checkpointing=false", "train.offload=none"),
]


@pytest.fixture
def drive(monkeypatch, tmp_path):
    monkeypatch.setattr(run, "start_watchdog", lambda *_: None)
    monkeypatch.setattr(run, "make_scratch_folder", lambda: tmp_path)
    monkeypatch.setattr(
        run, "start_workers", lambda *_: contextlib.nullcontext(SimpleNamespace(failure=None, connected=None))
    )
    monkeypatch.setattr(run, "_work", lambda *_: Outcome("completed", 0))
    monkeypatch.setattr(run.faulthandler, "enable", lambda: None)
    requests = SimpleNamespace(stop=threading.Event(), stop_now=threading.Event())
    return lambda folder: run.drive(str(folder.path), requests)


def test_a_tracker_that_fails_at_the_very_end_is_still_reported(drive, monkeypatch):
    monkeypatch.setattr(trackers, "TRACKER_COMMAND", ["sh", "-c", "cat; echo OSError: no key; exit 1"])
    folder = make_run("r", overrides=[*RESOLVED, "log.trackers=wandb"])
    assert drive(folder) == 0
    alert, finished = written(folder)[-2:]
    assert (alert["code"], finished["status"]) == ("tracker-failed", "completed")


def test_a_config_that_still_has_an_auto_fails_the_run_and_names_it(drive):
    folder = make_run("r", overrides=RESOLVED[1:])
    assert drive(folder) == 1
    assert "model.dtype can't be auto" in written(folder, "finished")[0]["message"]
