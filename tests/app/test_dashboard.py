import asyncio
import json

import pytest

from rltui.screens.dashboard import Dashboard
from rltui.text import format_number
from rltui_engine.runs.follow import read_state
from scripts.screen_svg import screen_strips
from tests.app.driving import burst, hides, screen_text, shows, until

pytestmark = pytest.mark.slow

HOSTILE = "[/INST][b]a[b] \x1b]0;title\x07\x1b[2J\x9b 漢字\u202e"


@pytest.fixture
def app(make_app, host):
    return make_app(lambda: Dashboard(host, "grpo"))


def has_no_control_character(text):
    return not any(each in text for each in "\x1b\x07\x9b\u202e")


async def test_the_phase_shows_before_any_step(app, runs):
    runs["grpo"].events.write_text("")
    with runs["grpo"].hold_lock():
        async with app.run_test(size=(80, 24)) as pilot:
            await shows(pilot, "● starting", "Starting Ray")
            runs["grpo"].append({"type": "phase", "time": app.clock() - 5, "name": "loading", "step": 0})
            await shows(pilot, "● loading 5s", "Loading the model")
            for key in "2345":
                await pilot.press(key, "left", "down", "z", "z")


async def test_a_lost_link_says_so_and_loses_no_event(app, runs, host):
    later = runs["grpo"].cut_after(5)
    with runs["grpo"].hold_lock():
        async with app.run_test(size=(120, 36)) as pilot:
            await shows(pilot, "5/15")
            host.is_down = True
            await shows(pilot, "reconnecting", "can't be reached", "5/15")
            runs["grpo"].append(*later)
            host.is_down = False
            await shows(pilot, "15/15", "completed")
            await hides(pilot, "econnecting")
            assert list(app.screen.run.state.metrics.steps) == list(range(1, 16))


async def test_cursor_zoom_and_smoothing_by_keyboard(app, host):
    reward = read_state(host, "grpo").metrics["reward/mean"]
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "completed")
        await pilot.press("left", "shift+left", "left")
        await shows(pilot, "at step 4", f"reward {format_number(reward.at(4))}")
        await pilot.press("plus", "s")
        await shows(pilot, "steps 0–8", "smoothing medium")
        await pilot.press("3")
        await shows(pilot, "Step 4 ·")
        await pilot.press("1", "escape", "z")
        await hides(pilot, "Health")
        assert "at step" not in screen_text(app)
        await pilot.press("escape")
        await shows(pilot, "Health")


async def test_the_mouse_picks_tabs_steps_and_keys(app):
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "completed")
        await pilot.click("#reward", offset=(9, 3))
        await shows(pilot, "at step 0")
        await pilot.click("Tabs", offset=(16, 0))
        await shows(pilot, "[2 Metrics]", "reward/std")
        await pilot.click("#metric-list", offset=(5, 3))
        await shows(pilot, "Spread of the step's rewards")
        await pilot.click("Footer", offset=(screen_text(app).splitlines()[-1].index("? help"), 0))
        await shows(pilot, "Change the smoothing")


async def test_a_failed_run_resumes_with_its_fix_on_one_key(app, runs, host):
    runs["grpo"].cut_after(3)
    failure = {"code": "oom", "message": f"Out of memory {HOSTILE}", "fix": ["train.micro_batch_tokens=512"]}
    runs["grpo"].append({"type": "finished", "status": "failed", "step": 3, **failure})
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(pilot, "✗ failed", "Out of memory [/INST]", "r resumes with train.micro_batch_tokens=512")
        await pilot.press("r")
        await until(pilot, lambda: host.asked)
    assert host.asked == [("resume", "grpo", ["train.micro_batch_tokens=512"])]


async def test_a_completed_run_asks_for_more_steps(app, host):
    async with app.run_test() as pilot:
        await shows(pilot, "completed")
        await pilot.press("r")
        await shows(pilot, "train.steps=30")
        await pilot.press("enter")
        await until(pilot, lambda: host.asked == [("resume", "grpo", ["train.steps=30"])])


async def test_stop_asks_first_and_quitting_never_stops(app, runs, host):
    runs["grpo"].cut_after(3)
    with runs["grpo"].hold_lock():
        async with app.run_test() as pilot:
            await shows(pilot, "3/15")
            await pilot.press("x", "escape")
            assert host.asked == []
            await pilot.press("x", "enter")
            await shows(pilot, "stopping")
            await pilot.press("q")
    assert host.asked == [("stop", "grpo", False)]


async def test_text_typed_ahead_never_acts_as_keys(app, runs, host):
    runs["grpo"].cut_after(3)
    (runs["grpo"].logs / "driver.log").write_text("one\nxn q1\n")
    with runs["grpo"].hold_lock():
        async with app.run_test() as pilot:
            await shows(pilot, "3/15")
            burst(app, *"234", "slash", *"xn", "space", *"q1z", "backspace", "enter")
            await shows(pilot, "[4 Logs]", "xn q1: 1 ")
            burst(app, *"53", "g", *"xn", "home", "delete", "delete", "2", "enter")
            await shows(pilot, "[3 Samples]", "Step 2 ·")
            host.answers.clear()
            burst(app, "c", *"xnq")
            await shows(pilot, "Lay which run over grpo?", "xnq")
            host.answers.set()
            burst(app, "ctrl+u", *"rl")
            await shows(pilot, "› rloo")
            burst(app, "enter")
            await shows(pilot, "rltui › compare")
    assert host.asked == []


async def test_the_footer_fits_and_follows_the_run(app, runs):
    later = runs["grpo"].cut_after(3)
    with runs["grpo"].hold_lock():
        async with app.run_test(size=(80, 24)) as pilot:
            await shows(pilot, "x stop…")
            footer = list(app.screen.query_one("Footer").children)
            app.screen.redraw()
            await pilot.pause()
            await pilot.pause()
            assert list(app.screen.query_one("Footer").children) == footer
            runs["grpo"].append(*later)
            await shows(pilot, "r resume")
            for width, keys in ((120, "u use…  ? help  q detach"), (40, "F fork…  ? help  q detach")):
                await pilot.resize_terminal(width, 24)
                await shows(pilot, keys)


@pytest.mark.parametrize("turns", range(0, 48, 4))
async def test_quitting_while_it_opens_is_no_error(app, host, turns):
    async with app.run_test():
        app.push_screen(Dashboard(host, "rloo"))
        for _ in range(turns):
            await asyncio.sleep(0)
        app.exit()
    assert app.return_code == 0


async def test_a_models_text_stays_text(app, runs):
    responses = [
        {"text": HOSTILE + "x" * 3_000_000, "reward": 1, "advantage": 1e308, "rewards": {HOSTILE: None}},
        {"text": "", "reward": None, "problem": HOSTILE, "truncated": True},
    ]
    group = {"prompt": HOSTILE, "answer": {"a": HOSTILE}, "responses": responses}
    damaged = group | {"responses": [{"text": None, "reward": "high"}, 7]}
    (runs["grpo"].samples / "step-000015.jsonl").write_text(f"{json.dumps(damaged)}\n{json.dumps(group)}\n")
    (runs["grpo"].logs / "driver.log").write_text(HOSTILE)
    alert = {"type": "alert", "severity": "warning", "code": "x", "message": HOSTILE, "step": 15}
    metrics = {HOSTILE: 1e308, "reward/mean": None, "policy/entropy": -1e308, "time/step": None}
    runs["grpo"].append(
        alert, {"type": "step", "step": 16, "metrics": metrics}, runs["grpo"].read_events()[-1]
    )
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "Latest group · step 15")
        for keys in (["1"], ["2", "end"], ["3"], ["tab", "down"], ["4"], ["a"]):
            await pilot.press(*keys)
            await shows(pilot, "[/INST][b]a[b]")
            assert has_no_control_character(screen_text(app))


async def test_samples_of_any_step(app, runs):
    [first, *_] = (runs["grpo"].samples / "step-000002.jsonl").read_text().splitlines()
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "completed")
        await pilot.press("3", "g", "3", "enter")
        await shows(pilot, "Step 3 ·")
        await pilot.press("left")
        await shows(pilot, "Step 2 ·", f"answer {json.loads(first)['answer']}")
        await pilot.press("f")
        await shows(pilot, "Step 15 ·")


async def test_logs_are_followed_and_searched(app, runs):
    log = runs["grpo"].logs / "driver.log"
    log.write_text("".join(f"line {n} {'Needle' * (n % 20_000 == 7)}\n" for n in range(50_000)))
    async with app.run_test() as pilot:
        await shows(pilot, "completed")
        await pilot.press("4")
        await shows(pilot, "line 49999")
        await pilot.press("slash", *"needle", "enter")
        await shows(pilot, "line 40007 Needle", "3 of 3 matching")
        await pilot.press("n")
        await shows(pilot, "line 7 Needle")
        await pilot.press("f")
        with log.open("a") as file:
            file.write("the newest line\n")
        await shows(pilot, "the newest line")


async def test_any_size_and_a_live_resize(app):
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(pilot, "Throughput and health")
        await pilot.resize_terminal(240, 70)
        await shows(pilot, "Health", "Latest group")
        await pilot.resize_terminal(20, 6)
        await pilot.press(*"23451")
        await pilot.resize_terminal(80, 24)
        await shows(pilot, "Throughput and health", "q detach")


async def test_no_color_leaves_every_cell_to_the_terminal(make_app, host, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    app = make_app(lambda: Dashboard(host, "grpo"))
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "✓ completed", "[1 Overview]")
        styles = [segment.style for strip in screen_strips(app) for segment in strip]
    colours = [colour for style in styles if style for colour in (style.color, style.bgcolor) if colour]
    assert all(colour.is_default for colour in colours)


async def test_the_palette_runs_commands_and_the_theme_is_kept(app, make_app):
    async with app.run_test() as pilot:
        await shows(pilot, "completed")
        for words, entry in (("config tab", "Show the Config tab"), ("theme", "dark and light")):
            await pilot.press("ctrl+p", *words)
            await shows(pilot, entry)
            await pilot.pause(0.3)
            await pilot.press("enter")
            await shows(pilot, "[5 Config]")
        await until(pilot, lambda: app.theme == "light")
    assert make_app(None).theme == "light"
