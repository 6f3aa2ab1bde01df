"""Trains the quickstart's task with each method, and prints held-out accuracy before and after.

python benchmarks/learning.py [METHOD ...] [--home DIR]
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import fmean

from race.runners import run_rltui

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="*", metavar="METHOD")
    parser.add_argument("--home", help="keep the runs in this RLTUI_HOME, to compare them afterwards")
    args = parser.parse_args()
    if unknown := set(args.methods) - set(METHODS):
        parser.error(f"{unknown.pop()} is not one of {', '.join(METHODS)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLTUI_HOME"] = args.home or scratch
        print(f"{'':8}{'before':>8}{'after':>7}{'last 5 steps':>14}  settings")
        for name in args.methods or METHODS:
            result = run_rltui(name, METHODS[name].split(), Path(scratch))
            before, after = result.evals
            print(f"{name:8}{before:8.2f}{after:7.2f}{fmean(result.rewards[-5:]):14.2f}  {METHODS[name]}")


if __name__ == "__main__":
    main()
