"""Real faults, one after another, on one run of two workers. Each test resumes what the last one broke."""

import ipaddress
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.faults.live_run import LiveRun, wait_until, write_shadows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tiny_config, tmp_path_factory):
    overrides = ["cluster.workers=2", "algorithm.advantage=rloo"]
    run = LiveRun("sturdy", tiny_config, tmp_path_factory.mktemp("sturdy"), *overrides)
    yield run
    run.end()


@pytest.fixture(autouse=True)
def new_run_after_a_failure(run, request):
    """A test that fails may leave the run in any state, so that one is put aside for inspection."""
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed > failures:
        run.end()
        if run.path.exists():
            run.path.rename(run.controls / f"failed-{failures}")


@pytest.fixture
def training(run):
    run.ensure_training()
    return run


@pytest.fixture
def at_rest(run):
    """Not running, and with two checkpoints."""
    if len(run.saved_steps()) < 2:
        run.ensure_training()
        wait_until(lambda: len(run.saved_steps()) >= 2, "second checkpoint")
    run.end()
    return run


def listeners(process):
    return [each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN]


def test_it_listens_on_loopback_only(training):
    addresses = [ipaddress.ip_address(ip) for each in training.processes() for ip, _ in listeners(each)]
    assert len(addresses) >= 6
    assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)


@pytest.mark.parametrize("credentials", [{"RAY_AUTH_MODE": "disabled"}, {"RAY_AUTH_TOKEN": "a guess"}])
def test_a_ray_client_without_the_token_is_refused(training, tmp_path, credentials):
    (store,) = [process for process in training.processes() if process.name() == "gcs_server"]
    code = f"import ray; ray.init('127.0.0.1:{listeners(store)[0].port}')"
    guards = {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    environment = training.environment | guards | credentials
    client = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert client.returncode == 1
    assert "AuthenticationError" in client.stderr


def test_no_process_asks_for_metadata_or_anything_else(training):
    record = training.network_record()
    pythons = [process for process in training.processes() if "python" in os.path.basename(process.exe())]
    assert len(pythons) >= 4
    assert {f"guarded {process.pid}" for process in pythons} <= set(record)
    assert [line for line in record if line.startswith("blocked")] == []


def test_only_rays_own_processes_have_the_private_home(training):
    (store,) = [process for process in training.processes() if process.name() == "gcs_server"]
    assert Path(store.environ()["HOME"], "ray_bootstrap_config.yaml").exists()
    rewards = [each for each in training.processes() if "rltui_engine.usercode" in " ".join(each.cmdline())]
    assert {(each.environ()["HOME"], each.cwd()) for each in rewards} == {(os.environ["HOME"], os.getcwd())}


def test_devices_report_from_before_the_model_loads_and_logs_take_the_noise(training):
    first_sync = training.wait_for("phase", name="sync")
    for rank in (0, 1):
        assert training.wait_for("device", rank=rank)["time"] < first_sync["time"] - 1
        assert (training.path / "logs" / f"worker-{rank}.log").exists()
    assert training.scratch_folders()


def test_a_live_run_is_not_resumed_replaced_or_removed(training, tiny_config):
    assert "is running" in training.rltui("resume", "sturdy", status=2)
    assert "already exists" in training.rltui("run", tiny_config, "--name", "sturdy", status=2)
    assert "is running" in training.rltui("rm", "sturdy", "--yes", status=2)
    assert training.goes_on()
    assert training.listed()["pid"] == training.driver.pid


def test_a_second_run_from_a_cluttered_folder_comes_and_goes_without_disturbing_it(
    training, tiny_config, tmp_path, monkeypatch
):
    write_shadows(tmp_path)
    monkeypatch.chdir(tmp_path)
    output = training.rltui("run", tiny_config, "--name", "second", "--json")
    assert '"status": "completed"' in output.splitlines()[-1]
    assert training.goes_on()


def test_it_outlives_a_killed_viewer_and_then_stops_on_request(training):
    training.viewer.kill()
    assert training.goes_on()
    assert training.listed()["status"] == "running"
    asked = time.time()
    training.rltui("stop", "sturdy")
    saved = training.saved_steps()[-1]
    finished = training.ending(asked)
    assert (finished["status"], finished["step"]) == ("stopped", saved)
    assert saved == training.events("step")[-1]["step"]


def test_it_outlives_a_hang_up_but_not_a_killed_driver(training):
    os.killpg(training.viewer.pid, signal.SIGHUP)
    training.driver.send_signal(signal.SIGHUP)
    training.viewer.wait(30)
    assert training.goes_on()

    # The worst case for cleaning up: a worker can't react, and a reward is in the middle of a call.
    with training.held_in_reward():
        training.worker(1).suspend()
        training.driver.kill()
        finished = training.ending(time.time())
    assert (finished["status"], finished["code"]) == ("failed", "driver-died")
    assert "in the reward phase" in finished["message"]


def test_a_torn_last_event_is_passed_over(at_rest):
    before = at_rest.listed()
    with (at_rest.path / "events.jsonl").open("a") as events:
        events.write('{"type": "step", "time": 1, "step": 99999, "metr')
    assert at_rest.listed() == before
    at_rest.ensure_training()
    assert at_rest.events()[0]["name"] == "starting"


def test_the_driver_killed_in_the_middle_of_a_save_loses_only_that_save(training):
    def frozen_in_a_save():
        if not any((training.path / "checkpoints").glob(".step-*.partial/*")):
            return False
        training.driver.suspend()
        wait_until(lambda: training.driver.status() == psutil.STATUS_STOPPED, "suspension", pause=0.001)
        return next((training.path / "checkpoints").glob(".step-*.partial"), None) or training.driver.resume()

    partial = wait_until(frozen_in_a_save, "save", pause=0.001)
    training.driver.kill()
    finished = training.ending(time.time())
    assert (finished["status"], finished["code"]) == ("failed", "driver-died")
    assert "while saving a checkpoint" in finished["message"]
    assert training.saved_steps()[-1] == finished["step"] - 2
    training.ensure_training()
    assert not partial.exists()


def test_a_killed_worker_is_named_and_not_its_peer(training):
    training.worker(1).kill()
    finished = training.ending(time.time())
    assert (finished["status"], finished["code"]) == ("failed", "worker-died")
    assert "rank 1" in finished["message"]
    assert "rltui resume sturdy" in training.viewer_output()
    assert "Traceback" not in training.viewer_output()


def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(at_rest):
    *_, before, newest = at_rest.saved_steps()
    shard = max((at_rest.path / "checkpoints" / f"step-{newest:06d}").iterdir(), key=os.path.getsize)
    with shard.open("r+b") as file:
        file.seek(shard.stat().st_size // 2)
        file.write(b"rot" * 10)
    at_rest.launch()
    assert at_rest.wait_for("started")["step"] == before
    assert shard.name in at_rest.wait_for("alert", code="checkpoint-damaged")["message"]
    assert at_rest.wait_for("checkpoint")["step"] == newest


def test_a_frozen_worker_ends_the_run(training):
    training.worker(0).suspend()
    finished = training.ending(time.time())
    assert (finished["status"], finished["code"]) == ("failed", "worker-frozen")
    assert "rank 0" in finished["message"]


def test_gradients_that_stay_nan_end_the_run_with_its_weights_whole(training):
    (training.controls / "explode").touch()
    try:
        training.wait_for("alert", code="updates-skipped")
        finished = training.ending(training.wait_for("finished")["time"])
    finally:
        (training.controls / "explode").unlink()
    assert (finished["status"], finished["code"]) == ("failed", "non-finite-updates")
    assert training.events("step")[-1]["metrics"]["policy/grad_norm"] is None
    training.ensure_training()
    assert training.events("step")[0]["metrics"]["policy/grad_norm"] > 0


def test_sigterm_to_the_viewer_checkpoints_and_stops(training):
    training.viewer.terminate()
    finished = training.ending(time.time())
    assert (finished["status"], finished["step"]) == ("stopped", training.saved_steps()[-1])
    assert finished["step"] == training.events("step")[-1]["step"]
    assert training.viewer.returncode == 0


@pytest.mark.parametrize(("flags", "moment"), [([], "phase"), (["--now"], "device")])
def test_a_stop_during_start_up_does_not_wait_for_the_workers(at_rest, flags, moment):
    saved = at_rest.saved_steps()
    at_rest.launch()
    at_rest.wait_for(moment)
    asked = time.time()
    at_rest.rltui("stop", "sturdy", *flags)
    finished = at_rest.ending(asked)
    assert (finished["status"], finished["step"]) == ("stopped", saved[-1])
    assert {event["name"] for event in at_rest.events("phase")} <= {"starting", "loading"}
    assert at_rest.saved_steps() == saved


def test_a_second_ctrl_c_does_not_wait_for_a_save_that_hangs(training):
    while True:
        with training.held_in_reward():
            saved, step = training.saved_steps(), training.events("step")[-1]["step"]
            if step > saved[-1]:  # so that a stop has something to save
                training.worker(1).suspend()
                training.viewer.send_signal(signal.SIGINT)
                break
        training.wait_for("step", step=step + 1)
    # Longer than the three seconds after which Ray's own signal handler would abort the driver.
    training.wait_for("device", after=time.time() + 4)
    assert not training.events("finished")
    training.viewer.send_signal(signal.SIGINT)
    assert training.ending(time.time())["status"] == "stopped"
    assert training.saved_steps() == saved


def test_a_killed_ray_ends_the_run(training):
    (store,) = [process for process in training.processes() if process.name() == "gcs_server"]
    store.kill()
    finished = training.ending(time.time())
    assert (finished["status"], finished["code"]) == ("failed", "ray-lost")


def test_after_all_that_it_completes_with_each_step_once(at_rest):
    last = at_rest.saved_steps()[-1] + 1
    at_rest.launch(f"train.steps={last}", "cluster.workers=1")
    finished = at_rest.ending(at_rest.wait_for("finished")["time"])
    assert (finished["status"], finished["step"]) == ("completed", last)
    rows = at_rest.rltui("metrics", "sturdy", "--csv").splitlines()[1:]
    assert [int(row.split(",")[0]) for row in rows] == list(range(1, last + 1))
