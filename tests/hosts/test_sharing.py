"""rltui beside the user's own sessions, on a connection that they share."""

import os
import shlex
import subprocess
import tempfile

import pytest

from tests.support.sshd import wait_for

pytestmark = pytest.mark.slow

HAS_AGENT = 'test -S "$SSH_AUTH_SOCK"'


@pytest.fixture
def agent():
    """Also a short folder, as a socket's path must be."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        subprocess.Popen(["ssh-agent", "-D", "-a", f"{folder}/agent"], stdout=subprocess.DEVNULL) as process,
    ):
        wait_for(lambda: os.path.exists(f"{folder}/agent"))
        yield folder
        process.terminate()


def add_with_agent(sshd, agent, extra):
    sshd.config.write_text(
        f"Host own\n IdentityAgent {agent}/agent\n ForwardAgent yes\n{sshd.config.read_text()}"
    )
    sshd.add_alias("own", extra=extra)


@pytest.mark.parametrize("persist", ["60", "no"])
def test_the_users_session_has_its_agent_and_outlives_rltui(sshd, connect, agent, monkeypatch, persist):
    sharing = f"ControlMaster auto\n ControlPath {agent}/master\n ControlPersist {persist}"
    add_with_agent(sshd, agent, f"ProxyJump box\n {sharing}")
    monkeypatch.setenv("RLTUI_SSH", f"exec {sshd.command}")  # as without the variable
    ssh, host = [*shlex.split(sshd.command), "own"], connect("own")
    assert host.runs() == []
    command = [*ssh, f"{HAS_AGENT} && echo agent || echo none; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        assert session.stdout.readline() == "agent\n"
        host.close()
        wait_for(lambda: not sshd.servers())
        assert session.communicate("still here", timeout=20)[0] == "still here"
    assert (sshd.folder / "sshd.log").read_text().count("Accepted publickey") == 2  # the jump, and the host
    wait_for(lambda: not sshd.clients())
    assert (subprocess.run([*ssh, "-O", "exit"], capture_output=True).returncode == 0) == (persist != "no")


def test_a_connection_of_its_own_forwards_no_agent(sshd, connect, agent):
    add_with_agent(sshd, agent, "")
    assert subprocess.run([*shlex.split(sshd.command), "own", HAS_AGENT]).returncode == 0
    host = connect("own")
    host.runs()
    [server] = sshd.servers()
    assert "SSH_AUTH_SOCK" not in server.environ()
