"""The screens against a real sshd on loopback."""

import json
import shutil

import pytest

from rltui.cli.main import main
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


def test_a_run_is_compared_with_its_twin_on_a_host(runs, sshd, capsys):
    twin = shutil.copytree(runs["grpo"].path, sshd.runs / "twin")
    (runs["grpo"].path / "config.yaml").write_text("data: {train: /me/rows.csv}")
    (twin / "config.yaml").write_text(f"data: {{train: {sshd.runs.parent}/sent/{'0f' * 16}/me/rows.csv}}")
    assert main(["compare", "grpo", "box:twin", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["settings"], printed["runs"][1]["run"]) == ({}, "box:twin")
    assert printed["runs"][1]["against_first"]["eval/reward/mean"]["within_noise"]
