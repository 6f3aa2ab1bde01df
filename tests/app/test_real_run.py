"""From a preset to a resumed run, by the keyboard, with real Ray workers."""

import contextlib
import re

import pytest

from rltui.app import Rltui
from rltui.hosts.local import LocalHost
from rltui.screens.home import Home
from rltui_engine.runs.follow import read_state
from tests.app.driving import hides, screen_text, shows, until

pytestmark = pytest.mark.slow

START_UP = 240


@pytest.fixture
def host(home, tiny_config):
    (home / "presets").mkdir(parents=True)
    (home / "presets" / "tiny.yaml").write_text(f"extends: {tiny_config}\ntrain: {{steps: 5000}}\n")
    host = LocalHost()
    yield host
    for run in host.runs():
        with contextlib.suppress(OSError):
            host.stop(run.name, now=True)


def step_shown(app):
    found = re.search(r"step ([\d,]+)/5,000", screen_text(app))
    return int(found[1].replace(",", "")) if found else 0


async def test_edit_launch_watch_detach_attach_stop_and_resume(host):
    app = Rltui(Home, host)
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "No runs yet")
        await pilot.press("end", "e", "slash", *"group_size", "enter", "1")
        await shows(pilot, "1 error", "✗ group_size", "^g sets rollout.group_size=")
        await shows(pilot, "First prompt", "answer ", seconds=120)
        await pilot.press("ctrl+r")
        assert host.runs() == []

        await pilot.press("ctrl+g")
        await shows(pilot, "The check passes", seconds=60)
        await pilot.press("ctrl+r")
        await shows(pilot, "[1 Overview]", seconds=60)
        await until(pilot, lambda: step_shown(app) >= 2, START_UP)
        await shows(pilot, "tok/s", "grad norm", "Latest group · step", "peak", "planned", "host RAM")
        assert re.search("[\u2801-\u28ff]", screen_text(app)), "no reward curve"
        await pilot.press("q")
    [run] = host.runs()
    assert run.status == "running"
    assert app.left_running == {run.name: True}

    app = Rltui(Home, host)
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "1 running")
        await pilot.press("tab", "enter")
        await until(pilot, lambda: step_shown(app) >= run.step)
        await pilot.press("x")
        await shows(pilot, "Checkpoint and stop", "Stop now")
        await pilot.press("escape")
        await hides(pilot, "Stop now")
        assert host.is_live(run.name)
        await pilot.press("x", "s")
        await shows(pilot, "■ stopped", seconds=60)
        stopped_at = step_shown(app)
        await shows(pilot, f"checkpoint {stopped_at:,} saved")

        await pilot.press("r")
        await until(pilot, lambda: step_shown(app) > stopped_at, START_UP)
        await pilot.press("x", "n")
        await shows(pilot, "■ stopped", seconds=60)
    state = read_state(host, run.name)
    assert state.resumed_from == stopped_at
    assert list(state.metrics.steps) == list(range(1, state.step + 1))
