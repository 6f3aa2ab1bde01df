"""Real faults, one after another, on a run with an environment."""

import time

import psutil
import pytest

from tests.faults.live_run import HERE, PATIENCE, PROMISED_SECONDS, LiveRun, is_alive, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tiny_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    environment = [
        f"environment.factory={HERE / 'steered_environment.py'}:Steered",
        f"environment.args={{controls: '{folder}'}}",
        "environment.timeout_seconds=600",
    ]
    run = LiveRun("agent", tiny_config, folder, "algorithm.advantage=rloo", *environment)
    yield run
    run.end()


def lines(run, name):
    return (run.controls / name).read_text().splitlines() if (run.controls / name).exists() else []


def test_a_killed_run_leaves_none_of_its_environments_processes(run):
    run.ensure_training()
    (run.controls / "stall").touch()
    wait_until(lambda: len(lines(run, "stalled")) >= 4, "stalled group")
    processes = [psutil.Process(int(pid)) for line in lines(run, "stalled") for pid in line.split()]
    run.processes()
    run.driver.kill()
    (run.controls / "stall").unlink()
    assert run.ending(time.time())["code"] == "driver-died"
    assert not any(map(is_alive, processes))


def test_it_resumes_and_an_outage_saves_its_last_step_and_closes_every_environment(run):
    run.end()
    saved, left_open = run.saved_steps(), len(lines(run, "opened")) - len(lines(run, "closed"))
    run.launch("checkpoint.every=0")
    assert run.wait_for("step")["step"] == max(saved, default=0) + 1
    (run.controls / "break").touch()
    finished = run.wait_for("finished")
    assert run.viewer.wait(PATIENCE) == 1
    wait_until(lambda: not run.processes(), "end to the run's processes", PROMISED_SECONDS)
    assert (finished["status"], finished["code"]) == ("failed", "environment-failed")
    assert "ConnectionError" in finished["message"] and "the sandbox is down" in run.viewer_output()
    assert run.saved_steps()[-1] == run.events("step")[-1]["step"]
    assert len(lines(run, "opened")) - len(lines(run, "closed")) == left_open
