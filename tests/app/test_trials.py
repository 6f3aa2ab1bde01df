"""The trials by the keyboard, with real Ray workers."""

import re

import pytest

from rltui.app import Rltui
from rltui.hosts.local import LocalHost
from rltui.screens.editor import Editor
from rltui_engine.config.loading import load_config
from tests.app.driving import screen_text, shows, until

pytestmark = pytest.mark.slow


async def test_the_editor_rehearses_its_config_and_closing_a_trial_stops_it(tiny_config, home):
    # Left alone, about a fifth of these responses would meet an end token.
    sizes = ["rollout.max_response_tokens=64", "rollout.group_size=32", "algorithm.mask_truncated=true"]
    app = Rltui(lambda: Editor(load_config(str(tiny_config), sizes)), LocalHost())
    async with app.run_test(size=(80, 40)) as pilot:
        await shows(pilot, "The check passes", seconds=120)
        await pilot.press("f6")
        await shows(pilot, "The trial passes", seconds=240)
        await shows(
            pilot, "96 responses of 64 tokens", "rollout gap of", "2 steps", "if every step is that full"
        )
        assert len(re.findall(r"(?:sync|generate|train) +\d+\.\d +\d+\.\d", screen_text(app))) == 3
        assert list((home / "jobs").iterdir()) == []

        await pilot.press("escape", "escape", "f6")
        await shows(pilot, "◌ ray", seconds=120)
        await pilot.press("escape")
        await until(pilot, lambda: not any((home / "jobs").iterdir()), 60)
    assert LocalHost().runs() == []
