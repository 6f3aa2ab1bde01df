"""ssh's own questions, answered on a terminal."""

import json
import signal
import socket
import subprocess

import pytest

from rltui_engine.runs.folder import RunFolder
from tests.hosts.terminal import Terminal
from tests.support.sshd import RLTUI, make_key, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def guarded(sshd):
    """A host whose key is new, reached with a key that has a passphrase."""
    sshd.known_hosts.write_text("")
    sshd.authorized_keys.write_text(make_key(sshd.folder / "locked", "open sesame"))
    sshd.add_alias("guarded", key="locked")
    (sshd.runs / "old-run").mkdir(parents=True)
    return "guarded"


def answer_questions(terminal):
    terminal.expect("continue connecting")
    terminal.type("yes\n")
    terminal.expect("Enter passphrase")
    terminal.type("open sesame\n")


def test_a_command_lets_ssh_ask(guarded):
    with Terminal(RLTUI, "runs", "--host", guarded) as terminal:
        answer_questions(terminal)
        terminal.expect("old-run")
        assert terminal.process.wait(30) == 0


def test_ctrl_c_at_a_question_ends_the_command_and_ssh(sshd, guarded):
    with Terminal(RLTUI, "runs", "--host", guarded) as terminal:
        terminal.expect("continue connecting")
        [client] = sshd.clients()
        terminal.type("\x03")
        assert terminal.process.wait(30) == 130
        wait_for(lambda: not client.is_running() or client.status() == "zombie", 10)
    assert sshd.known_hosts.read_text() == ""


def test_without_a_terminal_nothing_is_asked(guarded):
    done = subprocess.run([RLTUI, "runs", "--host", guarded, "--json"], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (2, b"")
    assert [finding["code"] for finding in json.loads(done.stdout)["findings"]] == ["host-key-unknown"]


def test_ssh_outlives_a_ctrl_c_that_is_meant_for_the_run(sshd, guarded):
    """Having asked its questions, ssh shares the terminal; `run` needs the link to pass the stop on."""
    run = RunFolder(sshd.runs / "old-run")
    run.logs.mkdir()
    (run.logs / "driver.log").write_text("before\n")
    with run.hold_lock(), Terminal(RLTUI, "logs", "-f", f"{guarded}:old-run") as terminal:
        answer_questions(terminal)
        terminal.expect("before")
        sshd.clients()[0].send_signal(signal.SIGINT)
        (run.logs / "driver.log").write_text("before\nafterwards\n")
        terminal.expect("afterwards", 20)


def test_the_home_screen_works_beside_a_mute_host_and_steps_aside_for_ssh(sshd, guarded):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        sshd.add_alias("mute", port=mute.getsockname()[1])
        with Terminal(RLTUI, "--host=mute") as terminal:
            terminal.expect("quickstart")
            terminal.type("t")
            terminal.expect(guarded)
            terminal.type(f"{guarded}\r")
            terminal.expect("login needed")
            terminal.type("l")
            answer_questions(terminal)
            terminal.expect("old-run")
            terminal.type("q")
            assert terminal.process.wait(30) == 0
