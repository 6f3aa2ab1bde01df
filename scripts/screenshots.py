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
from rltui.screens.home import Home
from rltui.widgets.rows import Rows
from rltui_engine.runs.folder import RunFolder

RUNS = {
    "rloo": ["algorithm.advantage=rloo"],
    "ppo": ["algorithm.advantage=gae", "critic.lr=2e-5"],
    "lora": ["model.lora_rank=16", "train.lr=3e-4"],
    "grpo": ["eval.every=5"],  # the one that is shown live
}
EDITS = {"group_size": "16", "per_step": "32", "max_response_tokens": "1024", "micro_batch": "512"}
WIDTH = 120
HEIGHTS = {
    "home": 28,
    "editor": 36,
    "dashboard": 36,
    "samples": 26,
    "search": 26,
    "changes": 26,
    "compare": 30,
}


def train(home: Path) -> None:
    rltui = str(Path(sys.executable).with_name("rltui"))
    for name, overrides in RUNS.items():
        command = [rltui, "run", "quickstart", "--no-ui", "--name", name, *overrides]
        subprocess.run(command, env=os.environ | {"RLTUI_HOME": str(home)}, check=True)


def copy_runs(source: Path, home: Path, names: list[str]) -> list[RunFolder]:
    """In the order named, or oldest first. The last is shown live."""
    folders = [source / "runs" / name for name in names] or list(source.glob("runs/[!.]*"))
    without = shutil.ignore_patterns("checkpoints", "lock")
    copies = [RunFolder(shutil.copytree(each, home / "runs" / each.name, ignore=without)) for each in folders]
    if len(copies) < 2:
        raise SystemExit(f"{source} needs at least two runs.")
    return copies if names else sorted(copies, key=RunFolder.launched)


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


async def photograph(runs: list[RunFolder], now: float, output: Path) -> None:
    app = Rltui(Home, LocalHost(), clock=lambda: now + 1)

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
        await pilot.press("escape", "escape", "escape", *["space"] * len(runs), "c")
        await shoot("compare", "differ")
        await pilot.press("escape", "tab", "e")
        await settle(pilot, "The check passes")
        for setting, value in EDITS.items():
            await pilot.press("slash", *setting, "enter", *value, "enter", "escape")
        await shoot("editor", "^g sets")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="an RLTUI_HOME that holds finished runs")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "screenshots")
    parser.add_argument(
        "runs", nargs="*", help="which runs of --home to show, the live one last (default: all)"
    )
    args = parser.parse_args()
    os.environ.pop("NO_COLOR", None)
    os.environ.pop("COLORFGBG", None)
    args.output.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as trained, tempfile.TemporaryDirectory() as home:
        if args.home is None:
            train(Path(trained))
        runs = copy_runs(args.home or Path(trained), Path(home), args.runs if args.home else list(RUNS))
        os.environ["RLTUI_HOME"] = home
        with runs[-1].hold_lock():
            asyncio.run(photograph(runs, rewind(runs[-1]), args.output))


if __name__ == "__main__":
    main()
