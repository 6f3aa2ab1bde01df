"""Trains the quickstart on several seeds and layouts. Each run has to end at 90% held out, with no warning.

python benchmarks/quickstart.py [LAYOUT ...] [--home DIR]
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from race.runners import run_rltui

from rltui_engine.runs.follow import read_state
from rltui_engine.runs.source import FolderSource

BAR = 0.9
STALE = ["cluster.workers=2", "rollout.workers=1", "rollout.max_staleness=2"]
# Threads in each worker, seeds, and settings.
LAYOUTS = {
    "one-thread": (1, 5, []),
    "two-threads": (2, 5, []),
    "stale": (1, 3, STALE),
    "stale-vllm": (1, 1, [*STALE, "rollout.backend=vllm"]),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("layouts", nargs="*", metavar="LAYOUT")
    parser.add_argument("--home", help="keep the runs in this RLTUI_HOME, to compare them afterwards")
    args = parser.parse_args()
    if unknown := set(args.layouts) - set(LAYOUTS):
        parser.error(f"{unknown.pop()} is not one of {', '.join(LAYOUTS)}")
    has_missed = False
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLTUI_HOME"] = args.home or scratch
        print(f"{'':16}{'held out':>9}{'seconds':>9}  alerts")
        for layout in args.layouts or LAYOUTS:
            threads, seeds, settings = LAYOUTS[layout]
            os.environ["OMP_NUM_THREADS"] = str(threads)
            for seed in range(seeds):
                result = run_rltui(f"{layout}-{seed}", [f"seed={seed}", *settings], Path(scratch))
                alerts = read_state(FolderSource(result.folder), result.name).alerts
                codes = " ".join(each.code for each in alerts)
                print(f"{result.name:16}{result.evals[-1]:9.2f}{result.seconds:9.0f}  {codes}", flush=True)
                has_missed |= result.evals[-1] < BAR or any(each.severity != "note" for each in alerts)
    return has_missed


if __name__ == "__main__":
    sys.exit(main())
