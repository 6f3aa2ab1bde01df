import struct
import sys
from contextlib import contextmanager

import pytest

from rltui_engine.driver import trackers
from rltui_engine.driver.trackers import Trackers
from rltui_engine.runs.events import EvalEvent, StartedEvent, StepEvent
from tests.support.runs import make_run, progress_of, wait_until, written

pytestmark = pytest.mark.usefixtures("own_home")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(trackers, "FLUSH_SECONDS", 120)


def alerts(folder):
    return written(folder, "alert")


@contextmanager
def tracked(folder):
    progress = progress_of(folder)
    running = Trackers(progress)
    running.start(folder.config().log.trackers)
    yield progress.events
    running.close(succeeded=True)


def track(folder, first_step, reward):
    with tracked(folder) as events:
        events.emit(StartedEvent("r", first_step - 1, 2, 1, "transformers", 1))
        for step in range(first_step, 3):
            events.emit(StepEvent(step, {"reward/mean": reward, "policy/entropy": None}))
        events.emit(EvalEvent(2, {"reward/mean": 0.75}))
    assert alerts(folder) == []


def tensorboard_events(path):
    from tensorboardX.proto.event_pb2 import Event

    data = path.read_bytes()
    while data:
        [size] = struct.unpack("<Q", data[:8])
        yield Event.FromString(data[12 : 12 + size])
        data = data[16 + size :]


@pytest.mark.slow
def test_tensorboard_gets_steps_and_evals_and_is_told_of_a_resume():
    folder = make_run("r", overrides=["log.trackers=tensorboard"])
    track(folder, 1, 0.25)
    track(folder, 2, 0.5)
    files = sorted((folder.path / "tensorboard").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    events = [event for path in files for event in tensorboard_events(path)]
    assert [
        (event.step, each.tag, each.simple_value) for event in events for each in event.summary.value
    ] == [
        *[(1, "reward/mean", 0.25), (2, "reward/mean", 0.25), (2, "eval/reward/mean", 0.75)],
        *[(2, "reward/mean", 0.5), (2, "eval/reward/mean", 0.75)],
    ]
    assert [event.step for event in events if event.HasField("session_log")][-1] == 2


@pytest.mark.slow
def test_wandb_gets_the_config_and_metrics_offline():
    folder = make_run("r", overrides=["log.trackers=wandb", "log.project=my-project"])
    track(folder, 1, 0.123456)
    [record] = folder.path.glob(f"wandb/offline-run-*/run-{folder.info().id}.wandb")
    for expected in (b"my-project", b"SmolLM2", b"eval/reward/mean", b"0.123456"):
        assert expected in record.read_bytes()


def test_a_tracker_that_fails_is_one_warning(monkeypatch):
    monkeypatch.setattr(trackers, "TRACKER_COMMAND", [sys.executable, "-S", "-c", "raise OSError('no key')"])
    folder = make_run("r", overrides=["log.trackers=wandb"])
    with tracked(folder) as events:
        wait_until(lambda: alerts(folder))
        events.emit(StepEvent(1, {}))
    [alert] = alerts(folder)
    assert (alert["severity"], alert["code"]) == ("warning", "tracker-failed") and "no key" in alert[
        "message"
    ]


def test_a_tracker_that_hangs_stalls_nothing(monkeypatch):
    monkeypatch.setattr(trackers, "TRACKER_COMMAND", ["sh", "-c", "exec sleep 900"])
    monkeypatch.setattr(trackers, "FLUSH_SECONDS", 0.05)
    folder = make_run("r", overrides=["log.trackers=wandb"])
    with tracked(folder) as events:
        for step in range(200):
            events.emit(StepEvent(step, {"x" * 1000: 1}))  # more than a pipe holds
    assert "in time" in alerts(folder)[0]["message"]
