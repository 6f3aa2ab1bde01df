import contextlib
import sys
from string import punctuation

import pytest
from textual import events

from rltui.screens.editor import Editor
from rltui_engine.config.loading import load_config
from tests.app.driving import burst, hides, screen_text, shows, until
from tests.app.machines import GPU_BOX, FixedHost

pytestmark = pytest.mark.slow


@pytest.fixture
def app(make_app):
    return make_app(lambda: Editor(load_config("quickstart")))


def setting(name, value):
    return "slash", *name, "enter", *value


async def test_each_keystroke_is_checked_while_the_slow_facts_hang(app, host):
    host.answers.clear()
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "checking", "Memory per worker")
        await pilot.press(*setting("group_size", "1"))
        await shows(pilot, "✗ group_size", "1 error")
        await pilot.press("6")
        await shows(pilot, "• group_size", "= 64 samples", "rltui run quickstart rollout.group_size=16")
        await pilot.press("x")
        await shows(pilot, "must be a whole number")
        await pilot.press("escape")
        await hides(pilot, "1 change")
        host.answers.set()
        await shows(pilot, "The check passes")


async def test_errors_block_a_launch_and_warnings_do_not(app, host):
    async with app.run_test() as pilot:
        await shows(pilot, "The check passes")
        await pilot.press(*setting("temperature", "0"), "ctrl+r")
        await shows(pilot, "1 error")
        assert host.asked == []
        await pilot.press("ctrl+g")
        await shows(pilot, "The check passes")
        await pilot.press(*setting("train.lr", "0.1"))
        await shows(pilot, "1 warning")
        await pilot.press("ctrl+r")
        await shows(pilot, "[1 Overview]")
    [(_, draft)] = host.asked
    assert (draft.config.train.lr, draft.config.rollout.temperature > 0) == (0.1, True)


async def test_a_burst_of_keys_lands_where_it_was_meant(app):
    async with app.run_test() as pilot:
        await shows(pilot, "The check passes")
        burst(
            app,
            "home",
            "j",
            "down",
            "9",
            "backspace",
            "8",
            "enter",
            "slash",
            *"seed",
            "enter",
            "4",
            "2",
            "up",
        )
        await until(pilot, lambda: app.screen.editing.changes == {"model.lora_rank": 8, "seed": 42})
        await pilot.pause()


async def test_any_character_starts_a_value_and_quitting_asks_first(app, home):
    async with app.run_test() as pilot:
        await shows(pilot, "The check passes")
        for text in ("é漢a/b", "j/é?", "'a"):
            keys = [{"/": "slash", "?": "question_mark", "'": "apostrophe"}.get(each, each) for each in text]
            burst(app, *setting("description", keys), "left", "x", "enter")
            await shows(pilot, f"{text[:-1]}x{text[-1]}")
        burst(app, "ctrl+q", "s", *"mine", "enter")
        await until(pilot, lambda: app.return_code == 0)
    assert "description:" in (home / "presets" / "mine.yaml").read_text()


async def test_a_box_takes_every_sign_and_shows_the_end_of_a_long_value(app):
    async with app.run_test() as pilot:
        await pilot.press(*setting("description", "a" + punctuation))
        assert app.screen.view.field.value == "a" + punctuation
        burst(app, *"x" * 60, *"END")
        await until(pilot, lambda: "xEND" in screen_text(app).splitlines()[3])


async def test_a_paste_takes_effect_before_the_next_key(app, host):
    async with app.run_test() as pilot:
        await shows(pilot, "The check passes")
        burst(app, "slash")
        app.post_message(events.Paste("seed"))
        burst(app, "enter")
        app.post_message(events.Paste("42"))
        burst(app, "ctrl+r")
        await shows(pilot, "[1 Overview]")
    assert [draft.config.seed for _, draft in host.asked] == [42]


async def test_auto_shows_what_it_comes_to_on_other_hardware(app):
    async with app.run_test(size=(120, 36)) as pilot:
        await pilot.press("slash", *"dtype", "enter")
        await shows(pilot, "‹ auto › → float32")
        await pilot.press("ctrl+w", *"1xT4", "enter")
        await shows(pilot, "planning for 1 × T4", "‹ auto › → float16", "Memory per GPU")
        await pilot.press("right")
        await shows(pilot, "✗ dtype", "‹ bfloat16 ›")
        await pilot.press("ctrl+z")
        await shows(pilot, "‹ auto ›")


async def test_the_check_is_against_the_target(make_app):
    app = make_app(lambda: Editor(load_config("grpo-countdown-3b")))
    app.hosts["gpu-a"] = box = FixedHost("gpu-a", GPU_BOX)
    box.is_down = True
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "error")
        await pilot.press("ctrl+e", *"gpu-a", "enter")
        await shows(pilot, "Not checked on gpu-a")
        box.is_down = False
        await pilot.press("f5")
        await shows(pilot, "2 × H100 80G", "The check passes", "--host gpu-a")
        await pilot.press("ctrl+r")
        await until(pilot, lambda: box.asked)


async def test_changes_are_not_lost_by_leaving_and_a_saved_preset_is_listed(app, home):
    async with app.run_test(size=(120, 36)) as pilot:
        await pilot.press("down", "8", "enter", "escape")
        await shows(pilot, "Leave the editor?")
        await pilot.press("s")
        await shows(pilot, "my-quickstart")
        await pilot.press("enter")
        await shows(pilot, "Start from a preset", "my-quickstart")
    assert (
        home / "presets" / "my-quickstart.yaml"
    ).read_text() == "extends: quickstart\nmodel:\n  lora_rank: 8\n"


async def test_the_external_editor_changes_the_form(app, monkeypatch):
    monkeypatch.setenv(
        "EDITOR", f"""{sys.executable} -c 'import sys; open(sys.argv[1], "a").write("seed: 7")'"""
    )
    monkeypatch.setattr(app, "suspend", contextlib.nullcontext)  # a test has no terminal to lend
    async with app.run_test(size=(120, 44)) as pilot:
        await pilot.press("ctrl+o")
        await shows(pilot, "• seed", "rltui run quickstart seed=7")


async def test_a_value_with_markup_and_escapes_stays_text(make_app):
    app = make_app(lambda: Editor(load_config("quickstart", ["description=[/b]\x1b[2J\nsecond"])))
    async with app.run_test(size=(120, 36)) as pilot:
        await pilot.press("slash", *"description", "enter", "enter")
        await shows(pilot, "[/b]␛[2J↵second")
        assert "\x1b" not in screen_text(app)


async def test_a_users_function_is_typed_where_the_built_in_ones_are_chosen(app):
    async with app.run_test(size=(80, 24)) as pilot:
        await pilot.press(*setting("algorithm.loss", ["enter", *"/my.py:f", "enter"]))
        await shows(pilot, "‹ /my.py:f ›")
        await pilot.press("right")
        await shows(pilot, "‹ clip ›")
