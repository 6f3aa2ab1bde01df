"""The screens that search samples, follow a prompt and set evals side by side."""

import random

import pytest

from rltui.screens.compare import Compare
from rltui.screens.dashboard import Dashboard
from rltui.widgets.table import AHEAD
from rltui_engine.samples import ToolCall, Turn
from tests.app.driving import burst, hides, screen_text, shows, until
from tests.app.test_any_keys import KEYS
from tests.app.test_dashboard import HOSTILE, has_no_control_character
from tests.support.runs import append, finished, step
from tests.support.samples import group, response, run_with, varied_run

pytestmark = pytest.mark.slow


@pytest.fixture
def app(make_app, host):
    return make_app(lambda: Dashboard(host, "r"))


async def test_the_keys_on_the_screen_lead_to_what_still_fails_and_how_it_changed(app):
    varied_run()
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(pilot, "3 Samples", "completed")
        for guide in ("3 Samples", "v evals", "u □ unsolved"):
            await shows(pilot, guide)
            await pilot.press(guide[0])
        await shows(pilot, "2 groups in 1 eval", "g step 10", "What is 2 + 2?", "p prompt's history")
        await pilot.press("p")
        await shows(pilot, "sums row 2", "2 groups in 2 evals", "● 1/1", "○ 0/1")
        await pilot.press("down")
        await shows(pilot, "│ 22 ")
        await pilot.press("escape")
        await shows(pilot, "d gained and lost")
        await pilot.press("d")
        await shows(pilot, "✗ 1 lost · ✓ 1 gained", "│ 4 ", "│ 22 ")
        await pilot.press("a", "0", "enter")
        await shows(pilot, "a after r step 0", "2 still unsolved")


async def test_a_search_typed_in_one_burst_with_its_filters(app):
    append(varied_run(), step(10, **{"source/other/reward/mean": 1}), finished(step=10))
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(pilot, "completed")
        await pilot.press("3")
        burst(app, "slash", *"argued", "enter")
        await shows(pilot, "1 group in 3 steps", "judge/reply")
        burst(app, "escape", "f")
        await shows(pilot, "■ failed", "1 group in 3 steps", "exact raised KeyError", "2 of 2")
        burst(app, "f", "s", *"oth", "enter")
        await shows(pilot, "s other", "1 group in 3 steps")
        burst(app, "g", "7", "enter")
        await until(pilot, lambda: any("nearest are at 10" in each.message for each in app._notifications))


async def test_a_long_list_is_read_as_the_cursor_nears_its_end(app):
    run_with("r", {n: [group(row, response("x")) for row in range(1, 101)] for n in range(1, 8)})
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(pilot, "completed")
        await pilot.press("3", "slash", "enter")
        await shows(pilot, f"{2 * AHEAD} groups so far")
        table = app.screen.table
        await pilot.press("end")
        await until(pilot, lambda: table.row_count == 700)
        await pilot.press("end")
        await shows(pilot, "700 groups in 7 steps", "answer 200")
        assert (table.current.step, table.current.row) == (1, 100)


async def test_a_models_text_stays_text_in_every_view(app):
    turns = [
        Turn("assistant", HOSTILE, 1, (ToolCall(HOSTILE, {HOSTILE: 1}),)),
        Turn("tool", "", name=HOSTILE),
    ]
    odd = response(HOSTILE, rewards={HOSTILE: 1e308, "b": 1}, turns=turns, logprobs=f"{len(HOSTILE)}z")
    groups = [group(1, odd, source=HOSTILE, question=HOSTILE), group(2, response("x" * 3_000_000))]
    run_with("r", {1: groups}, {0: groups, 1: groups})
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "completed")
        for keys in ("3v", "t", "p", ["escape", "d"], ["down"], ["enter"]):
            await pilot.press(*keys)
            await shows(pilot, "[/INST][b]a[b]")
            assert has_no_control_character(screen_text(app))


async def test_a_run_of_the_first_release_is_searched_and_followed(make_app, host):
    async with make_app(lambda: Dashboard(host, "grpo")).run_test(size=(80, 24)) as pilot:
        await shows(pilot, "completed")
        await pilot.press("3", "slash", *"apple tree moon wall", "enter")
        await shows(pilot, "1 group in 15 steps", "answer fish")
        await pilot.press("p", "t")
        await shows(pilot, "a prompt's history", "1 group in 15 steps", "no log-probabilities kept")


async def test_two_runs_evals_open_from_compare(make_app, host):
    varied_run()
    run_with("s", evals={5: [group(2, response("four", True))]})
    async with make_app(lambda: Compare([(host, "r"), (host, "s")])).run_test(size=(80, 24)) as pilot:
        await shows(pilot, "d gained and lost")
        await pilot.press("d")
        await shows(pilot, "before r step 10", "after s step 5", "✓ 1 gained · 3 in only one", "│ four")
        await pilot.press("escape")
        await hides(pilot, "Before")


@pytest.mark.parametrize("opening", ["3v", "3vd"])
async def test_random_keys(app, opening):
    varied_run()
    keys, dice = [*KEYS, *"bpuv"], random.Random(opening)
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(pilot, "completed")
        await pilot.press(*opening)
        for _ in range(12):
            burst(app, *dice.choices([each for each in keys if each != "escape"], k=6))
            await pilot.pause(0.02)
        await pilot.pause()
        assert (app.is_running, app.return_code) == (True, None)
