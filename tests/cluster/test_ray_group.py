"""The group on real Ray and gloo, around a worker that has no model."""

import os
import signal
import socket
import time

import psutil
import pytest

from rltui_engine.cluster.connection import _check_reachable
from rltui_engine.cluster.monitor import Timeouts
from rltui_engine.runs.failure import RunFailure
from tests.support.workers import SLOTS, private_group

pytestmark = pytest.mark.slow

PLAIN = "tests.cluster.plain_worker:PlainWorker"


@pytest.fixture(scope="module")
def pair():
    with private_group(2, PLAIN, Timeouts(stall=3, silence=3)) as group:
        group.call("total", 0)
        yield group


def pids(group):
    return group.run(lambda _: os.getpid())


def since(group, start, kind):
    return [event for event in group.events if event["type"] == kind and event["time"] >= start]


def test_ranks_share_a_process_group_and_answer_in_order(pair):
    assert pair.scatter("total", [(1,), (2,)]) == [3, 3]
    assert [variables["RANK"] for variables in pair.call("variables")] == ["0", "1"]


def test_calls_run_on_the_main_thread_with_the_users_home_folder_and_priority(pair):
    def look(_):
        import threading

        return (
            threading.current_thread() is threading.main_thread(),
            os.environ["HOME"],
            os.getcwd(),
            os.nice(0),
        )

    assert pair.run(look) == [(True, os.path.expanduser("~"), os.getcwd(), os.nice(0))] * 2


def test_progress_and_devices_are_reported_in_mid_call(pair):
    start = time.time() - 0.001
    pair.progress.begin_phase("generate", 1, total=20)
    pair.call("work", 10, 0.3)
    done = [event["done"] for event in since(pair, start, "phase")]
    assert (done[0], done[-1]) == (0, 20)
    assert len(done) > 3
    assert done == sorted(done)
    for rank, pid in enumerate(pids(pair)):
        readings = [event for event in since(pair, start, "device") if event["rank"] == rank]
        assert len(readings) >= 2
        assert {event["pid"] for event in readings} == {pid}


def test_a_workers_output_goes_to_its_own_log(pair):
    pair.run(lambda _: os.write(1, f"noise from {os.environ['RANK']}\n".encode()))
    assert "noise from 1" in (pair.folder.logs / "worker-1.log").read_text()


def test_a_refusal_on_every_rank_keeps_its_words_and_the_group(pair):
    with pytest.raises(RunFailure) as caught:
        pair.call("refuse")
    assert (caught.value.code, caught.value.message) == ("no-weights", "The folder has no weights.")
    assert pair.call("total", 1) == [2, 2]


def test_no_progress_blames_the_rank_that_the_other_waits_for(pair, caplog):
    start = time.time()
    pair.progress.begin_phase("train", 7)
    pair.scatter("dawdle_then_meet", [(0,), (6,)])
    (alert,) = [event for event in since(pair, start, "alert") if "train" in event["message"]]
    assert (alert["code"], alert["step"]) == ("no-progress", 7)
    assert "on rank 1." in alert["message"]
    assert "time.sleep(seconds)" in caplog.text


def test_a_worker_that_holds_the_gil_is_not_taken_for_frozen(pair):
    start = time.time()
    pair.call("hold_the_interpreter", 6)
    readings = [start] + [event["time"] for event in since(pair, start, "device") if event["rank"] == 0]
    gaps = [after - before for before, after in zip(readings, [*readings[1:], time.time()], strict=True)]
    assert max(gaps) > 3
    assert pair.failure is None


def test_one_ranks_error_is_reported_while_its_peer_hangs():
    with private_group(2, PLAIN) as group:
        group.progress.begin_phase("train", 2)
        with pytest.raises(RunFailure) as caught:
            group.scatter("fail_or_meet", [(None,), ("CUDA out of memory. Tried to allocate 2 GiB",)])
        assert caught.value.code == "gpu-out-of-memory"
        assert "on rank 1 in the train phase of step 2" in caught.value.message
        assert "fail_or_meet" in caught.value.details
        with pytest.raises(RunFailure):
            group.call("total", 1)


def test_a_death_between_calls_is_noticed():
    with private_group(1, PLAIN, Timeouts(silence=2)) as group:
        os.kill(pids(group)[0], signal.SIGKILL)
        deadline = time.monotonic() + 20
        while group.failure is None and time.monotonic() < deadline:
            time.sleep(0.1)
        assert group.failure.code == "worker-died"


def test_more_workers_than_fit_fail_at_the_deadline_with_a_fix():
    with private_group(SLOTS + 1, PLAIN, Timeouts(placement=1)) as group, pytest.raises(RunFailure) as caught:
        group.call("total", 1)
    assert caught.value.code == "no-room"
    assert caught.value.fix[0].startswith("cluster.workers=")


def test_a_probe_that_does_not_finish_ends_the_start():
    with private_group(2, "tests.cluster.plain_worker:CutOffWorker", Timeouts(probe=2)) as group:
        with pytest.raises(RunFailure) as caught:
            group.call("total", 1)
        workers = [psutil.Process(pid) for pid in {e["pid"] for e in since(group, 0, "device")}]
    assert caught.value.code == "probe-timeout"
    assert len(workers) == 2
    assert psutil.wait_procs(workers, timeout=20)[1] == []


@pytest.mark.parametrize(
    "address", ["127.0.0.1:{port}", "ray://127.0.0.1:{port}", "127.0.0.1", "127.0.0.1:x"]
)
def test_an_address_that_leads_nowhere_fails_at_once(address):
    with socket.socket() as deaf, pytest.raises(RunFailure) as caught:
        deaf.bind(("127.0.0.1", 0))
        _check_reachable(address.format(port=deaf.getsockname()[1]))
    assert caught.value.code == "cluster-unreachable"
