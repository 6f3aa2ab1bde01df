"""`Run`, on recorded runs and on a driver that only obeys the lock and the signals."""

import json
import shutil
import signal
import threading
from pathlib import Path

import pytest

import rltui
from rltui.cli.main import main
from rltui_engine.runs.folder import find_run, runs_folder
from tests.support.runs import make_run, started, step, written

pytestmark = pytest.mark.usefixtures("own_home")


@pytest.fixture
def recorded():
    shutil.copytree(Path(__file__).parents[1] / "app" / "recorded" / "grpo", runs_folder() / "grpo")
    return rltui.open_run("gr")


def test_metrics_and_events_are_what_the_commands_print(recorded, capsys):
    main(["metrics", "grpo", "--json"])
    assert recorded.metrics() == json.loads(capsys.readouterr().out)
    assert [row["step"] for row in recorded.metrics()] == list(range(16))
    assert recorded.events() == written(find_run("grpo"))
    assert (recorded.status, recorded.wait(), recorded.stop()) == ("completed",) * 3
    assert rltui.runs() == [recorded] == [rltui.open_run("local:last")]


def test_a_run_whose_driver_was_killed_has_failed():
    make_run("killed", started(), step(1))
    run = rltui.open_run("killed")
    assert (run.wait(), run.events()[-1]["code"]) == ("failed", "driver-died")


def test_a_deleted_run_is_not_taken_for_one_with_a_longer_name():
    folder, _ = make_run("a"), make_run("ab")
    run = rltui.open_run("a")
    shutil.rmtree(folder.path)
    with pytest.raises(rltui.Refused, match="No run is called 'a'"):
        run.stop()


async def test_a_run_outlasts_a_timeout_and_ctrl_c_and_then_stops_and_resumes(scripted):
    run = rltui.launch({"extends": "quickstart", "train": {"steps": 3}}, name="a")
    with pytest.raises(TimeoutError):
        run.wait(0)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # as in a notebook's cell
    try:
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            run.wait()
    finally:
        signal.signal(signal.SIGINT, before)
    assert run.status == "running" and not written(find_run("a"), "heard")
    with pytest.raises(rltui.Refused, match="already exists"):
        rltui.launch("quickstart", name="a")
    assert run.stop() == "stopped"
    assert run.resume({"train.lr": 3e-6}).status == "running"
    assert (find_run("a").config().train.steps, find_run("a").config().train.lr) == (3, 3e-6)
