import pytest

from rltui.hosts.connect import open_host
from tests.support.sshd import NO_SSHD, SSHD, SshServer


@pytest.fixture
def sshd(tmp_path, home, monkeypatch):
    if not SSHD:
        pytest.skip(NO_SSHD)
    server = SshServer(tmp_path / "server")
    monkeypatch.setenv("RLTUI_SSH", server.command)
    # With `pytest -s`, ssh would otherwise put its questions to whoever runs the tests.
    monkeypatch.setattr("rltui.hosts.connection._terminal_is_free", lambda: False)
    yield server
    server.close()


@pytest.fixture
def connect(sshd):
    """`open_host`, for hosts that are closed when the test ends."""
    hosts = []

    def opened(name="box", remote_command=None):
        hosts.append(open_host(name, remote_command))
        return hosts[-1]

    yield opened
    for host in hosts:
        host.close()
