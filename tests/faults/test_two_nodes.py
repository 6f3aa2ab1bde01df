"""A run on a Ray cluster that rltui didn't start."""

import json
import os
import secrets
import shutil
import signal
import site
import socket
import subprocess
import sys
import time

import pytest

from rltui_engine.cluster.guards import make_private_home, make_scratch_folder
from tests.faults.live_run import HERE, LiveRun, is_alive, offline_environment, wait_until, write_shadows

pytestmark = pytest.mark.slow

TOKEN = secrets.token_hex(32)


@pytest.fixture(scope="module")
def cluster():
    """cluster() is the cluster's present state."""
    scratch = make_scratch_folder()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        environment = offline_environment(scratch) | {
            "HOME": str(make_private_home(scratch)),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_TOKEN": TOKEN,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": str(scratch),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}/",
        }
        command = [sys.executable, "-P", HERE / "two_nodes.py"]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": scratch}
        with subprocess.Popen(command, env=environment, text=True, start_new_session=True, **options) as head:

            def state():
                print(file=head.stdin, flush=True)
                return json.loads(next(line for line in head.stdout if line.startswith("{")))

            yield state
            os.killpg(head.pid, signal.SIGKILL)
    shutil.rmtree(scratch, ignore_errors=True)


@pytest.fixture(scope="module")
def run(cluster, tiny_config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spread")
    where = [f"cluster.address={cluster()['address']}", f"checkpoint.dir={folder / 'shared'}"]
    run = LiveRun("spread", tiny_config, folder, *where)
    run.environment["RAY_AUTH_TOKEN"] = TOKEN
    yield run
    run.end()


def assert_left_as_found(cluster, workers):
    wait_until(lambda: not any(map(is_alive, workers)), "end to the workers", 15)
    wait_until(lambda: cluster()["free"] == 4, "return of the cluster's cores", 15)
    assert cluster()["nodes"] == 2


def test_four_workers_train_on_two_nodes_with_a_replica_on_each(cluster, run):
    run.launch("cluster.workers=4", "train.shard_size=2", "train.steps=2")
    workers = [run.worker(rank) for rank in range(4)]
    raylets = [worker.ppid() for worker in workers]
    assert raylets[0] == raylets[1] != raylets[2] == raylets[3]
    finished = run.ending(run.wait_for("finished")["time"])
    assert (finished["status"], finished["step"]) == ("completed", 2)
    for step in run.events("step"):
        assert step["metrics"]["policy/grad_norm"] > 0
        assert step["metrics"]["policy/rollout_gap"] < 1e-3
    assert_left_as_found(cluster, workers)


def test_trainers_on_one_node_send_their_weights_to_samplers_on_the_other(cluster, run):
    split = ["rollout.workers=2", "rollout.max_staleness=1", "train.shard_size=2"]
    run.launch("cluster.workers=4", "train.steps=6", *split)
    workers = [run.worker(rank) for rank in range(4)]
    raylets = [worker.ppid() for worker in workers]
    assert raylets[0] == raylets[1] != raylets[2] == raylets[3]
    assert [run.wait_for("device", rank=rank)["role"] for rank in (1, 2)] == ["trainer", "sampler"]
    finished = run.ending(run.wait_for("finished")["time"])
    assert (finished["status"], finished["step"]) == ("completed", 6)
    assert run.events("step")[0]["metrics"]["policy/rollout_gap"] < 1e-3  # with the checkpoint's weights
    assert_left_as_found(cluster, workers)


def test_a_frozen_worker_on_another_node_is_found_and_ended(cluster, run):
    run.launch("cluster.workers=3", "rollout.workers=0", "train.shard_size=3", "train.steps=100000")
    workers = [run.worker(rank) for rank in range(3)]
    workers[2].suspend()
    try:
        finished = run.ending(time.time())
        assert (finished["code"], "rank 2" in finished["message"]) == ("worker-frozen", True)
        assert_left_as_found(cluster, workers)
    finally:
        if is_alive(workers[2]):
            workers[2].kill()


def test_a_killed_driver_takes_its_workers_along(cluster, run):
    run.launch("cluster.workers=3", "train.shard_size=3", "train.steps=100000")
    workers = [run.worker(rank) for rank in range(3)]
    run.driver.kill()
    assert run.ending(time.time())["code"] == "driver-died"
    assert_left_as_found(cluster, workers)


def test_a_checkpoint_folder_that_the_nodes_do_not_share_fails_before_training(
    cluster, tiny_config, tmp_path, monkeypatch
):
    write_shadows(tmp_path)
    monkeypatch.chdir(tmp_path)
    # This path leads each process to its own working folder, as a local disk's would on each node.
    where = [f"cluster.address={cluster()['address']}", "checkpoint.dir=/proc/self/cwd/saves"]
    run = LiveRun("apart", tiny_config, tmp_path, "cluster.workers=3", *where)
    run.environment["RAY_AUTH_TOKEN"] = TOKEN
    try:
        run.launch()
        assert run.ending(run.wait_for("finished")["time"])["code"] == "checkpoint-dir-not-shared"
    finally:
        run.end()
    assert_left_as_found(cluster, [])


def test_the_wrong_token_is_explained(run, monkeypatch):
    monkeypatch.setitem(run.environment, "RAY_AUTH_TOKEN", "a guess")
    run.launch("cluster.workers=1", "train.shard_size=1", "train.steps=100000")
    assert run.ending(time.time())["code"] == "cluster-token"
