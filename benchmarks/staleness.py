"""How much sooner steps come at staleness 3 than at 0, when a few rewards or responses take very long.

python benchmarks/staleness.py [rewards] [lengths] [--layout shared|split] [--steps N] [--home DIR]

Each pair runs in turn, with a tiny random model on two CPU workers. Nothing else should be running.
"""

import argparse
import json
import os
import string
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median

from race.runners import run_rltui

from rltui_engine.models.random_model import write_random_model

STALENESS, TARGET = 3, 2
ONE_IN, DELAY_IN_STEPS = 30, 5
LAYOUTS = {"shared": "rollout.workers=0", "split": "rollout.workers=1"}
# One process makes every call, so the same calls are slow in each run.
REWARD = f"""
import asyncio, random, zlib
chance = random.Random(0)
async def now_and_then_slow(response, delay):
    await asyncio.sleep(delay if chance.random() < 1 / {ONE_IN} else 0)
    return zlib.crc32(response.encode()) % 100 / 100
"""
# A random model writes a digit about once in 30 tokens. The longest of a step is then some 4 times the mean.
LONG_TAIL = [f"rollout.stop={json.dumps(list(string.digits))}", "rollout.max_response_tokens=512"]


class Run:
    def __init__(self, args: argparse.Namespace, name: str, steps: int, *overrides: str) -> None:
        job = [
            f"model.name={args.scratch}/model",
            f"reward.functions={args.scratch}/reward.py:now_and_then_slow",
            "reward.processes=1",
            "reward.args.delay=0",
            "data.train=builtin:arithmetic",
            "data.max_prompt_tokens=256",
            "data.eval=",
            "cluster.workers=2",
            "train.prompts_per_step=4",
            "rollout.group_size=8",
            "rollout.max_response_tokens=8",
            "train.lr=1e-7",  # so that lengths stay as they are
            f"train.steps={steps}",
        ]
        folder = run_rltui(name, [*job, *overrides], args.scratch).folder
        events = map(json.loads, folder.events.read_bytes().splitlines())
        self._steps = [event for event in events if event["type"] == "step"]

    def series(self, metric: str) -> list[float]:
        return [event["metrics"][metric] for event in self._steps]

    @property
    def seconds_per_step(self) -> float:
        """By the clock, from the start of the first step, so filling the pipeline counts."""
        first, last = self._steps[0], self._steps[-1]
        return (last["time"] - first["time"] + first["metrics"]["time/step"]) / len(self._steps)


def compare(args: argparse.Namespace, part: str, layout: str) -> float:
    settings = [LAYOUTS[layout], *(LONG_TAIL if part == "lengths" else [])]
    if part == "rewards":
        compute = median(Run(args, f"compute-{layout}", 5, *settings).series("time/step"))
        settings.append(f"reward.args.delay={DELAY_IN_STEPS * compute:.2f}")
    fresh, stale = (
        Run(args, f"{part}-{layout}-{steps}", args.steps, *settings, f"rollout.max_staleness={steps}")
        for steps in (0, STALENESS)
    )
    if part == "rewards":
        tail = f"One reward in {ONE_IN} takes {DELAY_IN_STEPS} × {compute:.2f} s"
    else:
        tail = f"Geometric lengths, of {fmean(fresh.series('response/tokens')):.0f} tokens on average"
    ratio = fresh.seconds_per_step / stale.seconds_per_step
    ages = f"{fmean(stale.series('rollout/staleness')):.1f} | {max(stale.series('rollout/staleness_max'))}"
    times = f"{fresh.seconds_per_step:.2f} | {stale.seconds_per_step:.2f}"
    print(f"| {tail} | {layout} | {times} | {ratio:.2f}× | {ages} |", flush=True)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--layout", choices=LAYOUTS)
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--home", help="keep the runs in this RLTUI_HOME, to look at them afterwards")
    args = parser.parse_args()
    if unknown := set(args.parts) - {"rewards", "lengths"}:
        parser.error(f"no part is called {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch, os.environ["RLTUI_HOME"] = Path(scratch), args.home or scratch
        (args.scratch / "model").mkdir()
        write_random_model(args.scratch / "model")
        (args.scratch / "reward.py").write_text(REWARD)
        print(f"| Tail | Workers | s/step at 0 | At {STALENESS} | Faster | Mean staleness | Most |")
        print("|---|---|--:|--:|--:|--:|--:|")
        ratios = [
            (part, compare(args, part, layout))
            for part in args.parts or ("rewards", "lengths")
            for layout in ([args.layout] if args.layout else LAYOUTS)
        ]
    return any(part == "rewards" and ratio < TARGET for part, ratio in ratios)


if __name__ == "__main__":
    sys.exit(main())
