import struct
import sys

import pytest

from rltui_engine.driver import run, trackers
from rltui_engine.jobs.context import Outcome
from rltui_engine.runs.events import EvalEvent, StartedEvent, StepEvent
from rltui_engine.runs.folder import all_runs
from tests.driver.conftest import RESOLVED
from tests.support.runs import make_run, wait_until, written

pytestmark = pytest.mark.usefixtures("own_home")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(trackers, "FLUSH_SECONDS", 120)
    monkeypatch.setattr(trackers, "FLUSH_SECONDS_AFTER_FAILURE", 120)


def alerts(folder):
    return written(folder, "alert")


@pytest.fixture
def tracked(drive, monkeypatch):
    """Has the real driver run `job(events)` in place of training, and returns the run's folder."""

    def run_job(job, *overrides):
        def work(*arguments):
            job(arguments[-1].progress.events)
            return Outcome("completed", 2)

        monkeypatch.setattr(run, "_work", work)
        folder = next(all_runs(), None) or make_run("r", overrides=[*RESOLVED, *overrides])
        drive(folder)
        folder.lock.unlink()  # a driver holds its lock until its process ends
        return folder

    return run_job


def training(first_step, reward, failure=None):
    def job(events):
        events.emit(StartedEvent("r", first_step - 1, 2, 1, "transformers", 1))
        for step in range(first_step, 3):
            events.emit(StepEvent(step, {"reward/mean": reward, "policy/entropy": None}))
        events.emit(EvalEvent(2, {"reward/mean": 0.75}))
        if failure:
            raise failure

    return job


def wandb_exit_codes(path):
    """The file has a header of 7 bytes, and so has each record."""
    from wandb.proto.wandb_internal_pb2 import Record

    data = path.read_bytes()[7:]
    while data:
        [size] = struct.unpack("<H", data[4:6])
        if (record := Record.FromString(data[7 : 7 + size])).HasField("exit"):
            yield record.exit.exit_code
        data = data[7 + size :]


def tensorboard_events(path):
    from tensorboardX.proto.event_pb2 import Event

    data = path.read_bytes()
    while data:
        [size] = struct.unpack("<Q", data[:8])
        yield Event.FromString(data[12 : 12 + size])
        data = data[16 + size :]


@pytest.mark.slow
def test_tensorboard_gets_steps_and_evals_and_is_told_of_a_resume(tracked):
    tracked(training(1, 0.25), "log.trackers=tensorboard")
    folder = tracked(training(2, 0.5))
    assert alerts(folder) == []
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
def test_wandb_gets_the_config_and_metrics_offline(tracked, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "not-this-one")
    folder = tracked(training(1, 0.123456), "log.trackers=wandb", "log.project=my-project")
    [record] = folder.path.glob(f"wandb/offline-run-*/run-{folder.info().id}.wandb")
    for expected in (b"my-project", b"SmolLM2", b"eval/reward/mean", b"0.123456"):
        assert expected in record.read_bytes()
    assert (list(wandb_exit_codes(record)), alerts(folder)) == ([0], [])


@pytest.mark.slow
def test_wandb_is_told_of_a_failure_and_obeys_its_variables(tracked, monkeypatch, tmp_path):
    variables = {"PROJECT": "their-project", "NAME": "their-name", "RUN_ID": "theirs", "DIR": str(tmp_path)}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    folder = tracked(training(1, 0.5, RuntimeError("broken")), "log.trackers=wandb")
    [record] = tmp_path.glob("wandb/offline-run-*/run-theirs.wandb")
    assert b"their-project" in record.read_bytes() and b"their-name" in record.read_bytes()
    assert (list(wandb_exit_codes(record)), written(folder)[-1]["status"]) == ([1], "failed")


def test_a_tracker_that_fails_is_one_warning(tracked, monkeypatch):
    monkeypatch.setattr(trackers, "TRACKER_COMMAND", [sys.executable, "-S", "-c", "raise OSError('no key')"])
    folder = tracked(lambda events: wait_until(lambda: alerts(events.folder)), "log.trackers=wandb")
    [alert] = alerts(folder)
    assert (alert["severity"], alert["code"]) == ("warning", "tracker-failed")
    assert "no key" in alert["message"] and written(folder)[-1]["status"] == "completed"


@pytest.mark.parametrize(("failure", "status"), [(None, "completed"), (RuntimeError("broken"), "failed")])
def test_a_tracker_that_fails_at_the_very_end_is_still_reported(tracked, monkeypatch, failure, status):
    monkeypatch.setattr(trackers, "TRACKER_COMMAND", ["sh", "-c", "cat; echo OSError: no key; exit 1"])
    alert, finished = written(tracked(training(1, 0.5, failure), "log.trackers=wandb"))[-2:]
    assert (alert["code"], finished["status"]) == ("tracker-failed", status)


def test_a_tracker_that_hangs_stalls_nothing(tracked, monkeypatch):
    def job(events):
        for step in range(200):
            events.emit(StepEvent(step, {"x" * 1000: 1}))  # more than a pipe holds

    monkeypatch.setattr(trackers, "TRACKER_COMMAND", ["sh", "-c", "exec sleep 900"])
    monkeypatch.setattr(trackers, "FLUSH_SECONDS", 0.05)
    assert "in time" in alerts(tracked(job, "log.trackers=wandb"))[0]["message"]
