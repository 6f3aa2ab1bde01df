"""Remakes screenshots/ from real quickstart runs, which it trains unless --home has them already.

The runs are copied first. One copy ends part of the way through, and its lock is held, so that the
pictures show the moment at which it was still running. No figure is changed.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from screen_svg import screen_svg, screen_text
from textual.pilot import Pilot

from rltui.app import Rltui
from rltui.hosts.local import LocalHost
from rltui.screens.compare import Compare
from rltui.screens.dashboard import Dashboard
from rltui.screens.home import Home
from rltui.widgets.rows import Rows
from rltui_engine.runs.folder import RunFolder

RUNS = {
    "rloo": ["algorithm.advantage=rloo"],
    "ppo": ["algorithm.advantage=gae", "critic.lr=2e-5"],
    "lora": ["model.lora_rank=16", "train.lr=3e-4"],
    "grpo": ["eval.every=5"],  # the one that is shown live
}
AGENT = "agent"  # a run of quickstart-tools
EDITS = {"group_size": "16", "per_step": "32", "max_response_tokens": "1024", "micro_batch": "512"}
WIDTH = 120
HEIGHTS = {
    "home": 28,
    "editor": 36,
    "dashboard": 36,
    "samples": 26,
    "search": 26,
    "changes": 26,
    "compare": 34,
    "episode": 28,
}


def train(home: Path) -> None:
    rltui = str(Path(sys.executable).with_name("rltui"))
    configs = {name: ["quickstart", *overrides] for name, overrides in RUNS.items()}
    for name, config in (configs | {AGENT: ["quickstart-tools"]}).items():
        command = [rltui, "run", *config, "--no-ui", "--name", name]
        subprocess.run(command, env=os.environ | {"RLTUI_HOME": str(home)}, check=True)


def copy_run(source: Path, home: Path, name: str) -> RunFolder:
    without = shutil.ignore_patterns("checkpoints", "lock")
    return RunFolder(shutil.copytree(source / "runs" / name, home / "runs" / name, ignore=without))


def rewind(folder: RunFolder) -> float:
    """To just after a late step whose samples differ from one another. Returns the time that it was."""
    lines = folder.events.read_text().splitlines(keepends=True)
    events = [json.loads(line) for line in lines]
    steps = [each for each in events if each["type"] == "step"]
    step = 1 + max(each["step"] for each in steps[:-1] if each["metrics"]["groups/tied"] < 1)
    end = max(
        index
        for index, each in enumerate(events)
        if each["type"] == "phase" and each["name"] == "generate" and each["step"] == step
    )
    folder.events.write_text("".join(lines[: end + 1]))
    return events[end]["time"]


async def settle(pilot: Pilot, *texts: str) -> None:
    deadline = time.monotonic() + 120
    while True:
        await pilot.pause(0.3)
        screen = screen_text(pilot.app)
        if all(text in screen for text in texts) and "◌" not in screen:
            return
        if time.monotonic() > deadline:
            raise SystemExit(f"The screen never showed {texts}:\n{screen}")


async def photograph(runs: list[RunFolder], agent: str, now: float, output: Path) -> None:
    host = LocalHost()
    app = Rltui(Home, host, clock=lambda: now + 1)

    async def shoot(name: str, *texts: str) -> None:
        await pilot.resize_terminal(WIDTH, HEIGHTS[name])
        await settle(pilot, *texts)
        (output / f"{name}.svg").write_text(screen_svg(app), encoding="utf-8")
        print(output / f"{name}.svg")

    async with app.run_test(size=(WIDTH, 36)) as pilot:
        await settle(pilot, "1 running")
        await pilot.press("tab")
        await shoot("home", "fits")
        await pilot.press("enter")
        await shoot("dashboard", "Latest group · step")
        await pilot.press("3", "g", "2", "enter")
        await settle(pilot, "Step 2")
        responses = app.screen.query_one("#responses", Rows).focus()
        responses.select(max(responses.items, key=lambda each: each.tokens))
        await pilot.press("t")
        await shoot("samples", "Step 2", "rarer")
        await pilot.press("v", "u", "t")
        await shoot("search", "■ unsolved", "rarer")
        await pilot.press("d", "t")
        await shoot("changes", "gained ·", "rarer")
        await pilot.press("escape", "escape", "escape")
        await app.push_screen(Compare([(host, each.name) for each in reversed(runs)]))
        await shoot("compare", "differ")
        await app.switch_screen(Dashboard(host, agent))
        await settle(pilot, "tok/s")
        await pilot.press("3", "slash", *"lookup(", "enter")
        await shoot("episode", "with lookup(", "trained on")
        await pilot.press("escape", "escape", "escape", "tab", "e")
        await settle(pilot, "The check passes")
        for setting, value in EDITS.items():
            await pilot.press("slash", *setting, "enter", *value, "enter", "escape")
        await shoot("editor", "^g sets")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="an RLTUI_HOME that holds finished runs")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "screenshots")
    parser.add_argument("--agent", default=AGENT, help="the run of quickstart-tools in --home")
    parser.add_argument(
        "runs", nargs="*", default=list(RUNS), help="two or more quickstart runs of --home, the live one last"
    )
    args = parser.parse_args()
    os.environ.pop("NO_COLOR", None)
    os.environ.pop("COLORFGBG", None)
    args.output.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as trained, tempfile.TemporaryDirectory() as home:
        if args.home is None:
            train(Path(trained))
        *runs, _ = (
            copy_run(args.home or Path(trained), Path(home), name) for name in [*args.runs, args.agent]
        )
        os.environ["RLTUI_HOME"] = home
        with runs[-1].hold_lock():
            asyncio.run(photograph(runs, args.agent, rewind(runs[-1]), args.output))


if __name__ == "__main__":
    main()
