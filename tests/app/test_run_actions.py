"""Forks, sweeps and the uses of a checkpoint, by the keys on an 80x24 screen."""

from contextlib import nullcontext

import pytest

from rltui.screens.dashboard import Dashboard
from rltui.screens.editor import Editor
from rltui_engine.config.loading import load_config
from rltui_engine.findings import refuse
from rltui_engine.runs.checkpoints import CheckpointStore
from tests.app.driving import shows, until
from tests.support.runs import evaluated, save_checkpoint


@pytest.fixture
def app(make_app, host, runs):
    """On a completed run of 15 steps, with checkpoints at 10, its best, and 15."""
    run = runs["grpo"]
    for step in (10, 15):
        save_checkpoint(CheckpointStore(run, run.config()), step)
    events = [each for each in run.read_events() if each["type"] != "eval"]
    run.events.write_text("")
    run.append(*events[:-1], evaluated(10, 0.75), evaluated(15, 0.5), events[-1])
    return make_app(lambda: Dashboard(host, "grpo"))


async def test_the_best_checkpoint_is_forked_with_another_learning_rate(app, host):
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(pilot, "15/15", "F fork…", "c compare")
        await pilot.press("F")
        await shows(pilot, "step 10 · eval 0.750", "step 15 · eval 0.500 · the newest")
        await pilot.press("enter")
        await shows(pilot, "Fork grpo at step 10", "train.lr=2e-5")
        await pilot.press("backspace", "6", "enter")
        await until(pilot, lambda: isinstance(app.screen, Dashboard) and app.screen.run.run == "rloo")
    assert host.asked == [("fork", "grpo", ["train.lr=2e-6"], 10)]


async def test_a_fork_of_the_last_step_is_offered_more_steps_and_a_refusal_keeps_what_was_typed(app, host):
    def refusing(*_):
        raise refuse("bad-value", "That is too fast.")

    host.fork = refusing
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(pilot, "15/15")
        await pilot.press("F")
        await shows(pilot, "the newest")
        await pilot.press("down", "enter", "0", "enter")
        await shows(pilot, "That is too fast.", "train.steps=30 train.lr=2e-50")


async def test_the_editor_sweeps_over_a_setting_and_opens_the_comparison(make_app, host):
    app = make_app(lambda: Editor(load_config("quickstart")))
    async with app.run_test(size=(80, 24)) as pilot:
        await pilot.press("slash", *"train.lr", "enter", "f7")
        await shows(pilot, "train.lr=3e-5,")
        await pilot.press("enter")
        await shows(pilot, "lacks a value")
        await pilot.press(*"1e-4", "enter")
        await shows(pilot, "compare", "2 runs")
    assert host.asked == [("sweep", [["train.lr=3e-5"], ["train.lr=1e-4"]])]


async def test_a_checkpoint_is_used_through_its_command(app, monkeypatch):
    commands = []
    monkeypatch.setattr("rltui.screens.run_actions.run_command", commands.append)
    monkeypatch.setattr(app, "suspend", nullcontext)
    async with app.run_test(size=(80, 24)) as pilot:
        await shows(pilot, "15/15")
        await pilot.press("u")
        await shows(pilot, "the newest")
        await pilot.press("enter", "g")
        await shows(pilot, "rltui generate grpo --step 10")
        await pilot.press(*" seed=1", "enter")
        await until(pilot, lambda: commands)
    assert commands == [["generate", "grpo", "--step", "10", "--output", "responses.jsonl", "seed=1"]]
