"""The screens against a real sshd on loopback."""

import shutil

import pytest

from rltui.screens.home import Home
from tests.app.conftest import Recorded
from tests.app.driving import hides, shows
from tests.support.sshd import NO_SSHD, SSHD, SshServer

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason=NO_SSHD)]


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    server = SshServer(tmp_path / "server")
    monkeypatch.setenv("RLTUI_SSH", server.command)
    yield server
    server.close()


async def test_a_remote_run_is_listed_and_watched_through_a_killed_link(make_app, runs, sshd):
    remote = Recorded(shutil.copytree(runs["grpo"].path, sshd.runs / "far"))
    later = remote.cut_after(5)
    app = make_app(Home)
    with remote.hold_lock():
        async with app.run_test(size=(120, 36)) as pilot:
            await pilot.press("t", *"box", "enter")
            await shows(pilot, "1 running")
            await pilot.press("slash", *"far", "enter", "enter")
            await shows(pilot, "step 5/15", "box")
            away = sshd.authorized_keys.rename(sshd.folder / "away")
            for client in sshd.clients():
                client.kill()
            await shows(pilot, "◌", "step 5/15")
            remote.append(*later)
            away.rename(sshd.authorized_keys)
            await shows(pilot, "step 15/15")
            await hides(pilot, "◌")
            assert list(app.screen.run.state.metrics.steps) == list(range(1, 16))
            app.hosts["box"].close()
