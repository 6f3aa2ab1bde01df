"""ssh's own questions, answered on a terminal."""

import json
import subprocess

import pytest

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
