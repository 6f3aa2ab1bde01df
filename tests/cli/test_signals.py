"""What each signal to a real viewer process does to its run."""

import json
import signal
import subprocess
import sys
import time

import pytest

from rltui_engine.runs.folder import find_run
from tests.support.runs import SCRIPTED_DRIVER, append, step, wait_until, written

pytestmark = [pytest.mark.usefixtures("own_home"), pytest.mark.slow]

VIEWER = f"""
import sys
from rltui.cli.main import main
from rltui_engine.launch import driver_process, lifecycle
driver_process.DRIVER_COMMAND = {SCRIPTED_DRIVER!r}
lifecycle.check_launch = lambda draft, *_: lifecycle.Plan(draft, draft.config, [])
sys.exit(main())
"""


@pytest.fixture
def viewer():
    processes = []

    def start(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(
            process := subprocess.Popen([sys.executable, "-c", VIEWER, *words, "--json"], **pipes)
        )
        assert json.loads(process.stdout.readline())["type"] == "started"
        return process

    yield start
    for process in processes:
        process.kill()
        assert b"Traceback" not in process.stderr.read()


def heard(name):
    return [event["signal"] for event in written(find_run(name), "heard")]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_one_signal_asks_for_a_checkpoint_and_exits_0(viewer, number):
    process = viewer("run", "quickstart", "--name", "r")
    process.send_signal(number)
    assert process.wait(60) == 0
    assert heard("r") == ["SIGTERM"] and not find_run("r").is_live()
    assert json.loads(process.stdout.readlines()[-1])["status"] == "stopped"


def test_a_second_signal_stops_now(viewer):
    process = viewer("run", "quickstart", "--name", "slow")
    process.send_signal(signal.SIGINT)
    wait_until(lambda: heard("slow"))
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert heard("slow") == ["SIGTERM", "SIGUSR1"]


def test_a_hang_up_a_closed_pipe_and_ctrl_c_in_attach_leave_the_run_going(viewer):
    launcher = viewer("run", "quickstart", "--name", "r")
    attached, piped = viewer("attach", "r"), viewer("attach", "r")
    launcher.send_signal(signal.SIGHUP)
    attached.send_signal(signal.SIGINT)
    piped.stdout.close()
    append(find_run("r"), step(1))
    assert [each.wait(60) for each in (launcher, attached, piped)] == [-signal.SIGHUP, 130, 141]
    assert heard("r") == [] and find_run("r").is_live()
