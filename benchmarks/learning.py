"""Trains the quickstart's task with each method, and prints held-out accuracy before and after.

python benchmarks/learning.py [METHOD ...] [--home DIR]

The names that begin with `tools` train quickstart-tools instead, and `tools` alone is all of those. Each has
to go from under 30% to at least 90% within ten minutes, and score near chance with scrambled tool results.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from race.runners import RLTUI, run_rltui

METHODS = {
    "grpo": "",
    "rloo": "algorithm.advantage=rloo",
    "dr_grpo": "algorithm.advantage=dr_grpo algorithm.aggregation=fixed_length",
    "gspo": "algorithm.loss=gspo algorithm.aggregation=sequence_mean algorithm.clip_low=3e-4 "
    "algorithm.clip_high=4e-4 train.updates_per_step=2",
    "cispo": "algorithm.loss=cispo algorithm.clip_low=1 algorithm.clip_high=1 train.updates_per_step=2",
    "ppo": "algorithm.advantage=gae critic.lr=2e-5",
    "lora": "model.lora_rank=16 train.lr=3e-4",
}
WITH_TOOLS = {
    "tools-0": "seed=0",
    "tools-1": "seed=1",
    "tools-2": "seed=2",
    "tools-vllm": "rollout.backend=vllm",
    "tools-stale": "rollout.max_staleness=2",
}
MOST_BEFORE, LEAST_AFTER, MOST_SECONDS, MOST_SCRAMBLED = 0.3, 0.9, 600, 0.1
SCRAMBLED = """
import functools
from rltui_engine.data import tasks

@functools.wraps(tasks.lookup)
def lookup(word):
    return tasks.lookup(word + " scrambled")
"""


def scrambled_score(run: str, scratch: Path) -> float:
    """Held out, with a tool that looks the same and gives other codes. Chance is 1 in 90."""
    (file := scratch / "scrambled.py").write_text(SCRAMBLED)
    command = [RLTUI, "eval", run, f"environment.tools={file}:lookup", "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["reward/mean"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="*", metavar="METHOD")
    parser.add_argument("--home", help="keep the runs in this RLTUI_HOME, to compare them afterwards")
    args = parser.parse_args()
    known = METHODS | WITH_TOOLS
    names = [
        name for given in args.methods or METHODS for name in (WITH_TOOLS if given == "tools" else [given])
    ]
    if unknown := set(names) - set(known):
        parser.error(f"{unknown.pop()} is not one of tools, {', '.join(known)}")
    missed = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLTUI_HOME"] = args.home or scratch
        print(f"{'':12}{'before':>8}{'after':>7}{'last 5 steps':>14}{'seconds':>9}  settings")
        for name in names:
            preset = "quickstart-tools" if name in WITH_TOOLS else "quickstart"
            result = run_rltui(name, known[name].split(), Path(scratch), preset=preset)
            before, after = result.evals
            figures = f"{before:8.2f}{after:7.2f}{fmean(result.rewards[-5:]):14.2f}{result.seconds:9.0f}"
            print(f"{name:12}{figures}  {known[name]}", flush=True)
            if name in WITH_TOOLS:
                scrambled = scrambled_score(name, Path(scratch))
                print(f"{'  scrambled':20}{scrambled:7.2f}", flush=True)
                has_learned = before < MOST_BEFORE and after >= LEAST_AFTER and scrambled <= MOST_SCRAMBLED
                missed += [] if has_learned and result.seconds <= MOST_SECONDS else [name]
    if missed:
        print(f"Below the bar: {', '.join(missed)}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
