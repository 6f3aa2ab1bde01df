"""Whatever is pressed, in whatever order and however fast, the app stays up."""

import random

import pytest

from rltui.screens.compare import Compare
from rltui.screens.dashboard import Dashboard
from rltui.screens.editor import Editor
from rltui.screens.home import Home
from rltui_engine.config.loading import load_config
from tests.app.driving import burst, until
from tests.app.machines import FixedHost

pytestmark = pytest.mark.slow

KEYS = [
    *"0123459acdefgnorstxyzR",
    *(f"ctrl+{letter}" for letter in "egklnorstwyz"),
    *("up", "down", "left", "right", "tab", "enter", "escape") * 3,
    *("space", "slash", "plus", "minus", "question_mark", "delete", "backspace", "end", "pageup", "f5"),
]


@pytest.mark.parametrize("seed", range(4))
async def test_random_keys(make_app, host, monkeypatch, seed):
    monkeypatch.setattr("rltui.app.open_host", FixedHost)
    monkeypatch.setattr("rltui.screens.targets.ssh_aliases", list)
    pages = [
        Home,
        lambda: Editor(load_config("quickstart")),
        lambda: Dashboard(host, "grpo"),
        lambda: Compare([(host, "grpo"), (host, "rloo")]),
    ]
    app, dice = make_app(pages[seed % len(pages)]), random.Random(seed)
    async with app.run_test(size=dice.choice([(80, 24), (120, 36)])) as pilot:
        for _ in range(15):
            burst(app, *dice.choices(KEYS, k=6))
            await pilot.pause(0.02)
        await pilot.pause()
        assert app.is_running
        assert app.return_code is None


async def test_keys_wait_for_a_screen_that_is_still_opening(make_app):
    app, editor = make_app(Home), Editor(load_config("quickstart"))
    async with app.run_test() as pilot:
        burst(app, "ctrl+t", "right")
        app.push_screen(editor)  # as the answer of a background job does
        await until(pilot, lambda: editor.form.shows_all)
        await pilot.pause()
        assert app.is_running
