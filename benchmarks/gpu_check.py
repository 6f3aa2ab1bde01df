"""Checks the engine on one CUDA GPU, with random weights and no network.

    python benchmarks/gpu_check.py [PART ...] [--profile] [--cpu]

Parts: gradients, steps, speed, trials. --cpu runs the same code on a tiny model, to keep it tested.
--profile makes speed show where each of rltui's updates spends its time.
"""

import argparse
import importlib
import os
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = [str(ROOT / folder) for folder in (".", "app", "engine")]
PARTS = ("gradients", "steps", "speed", "trials")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--profile", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}")
    sys.path[:0] = SOURCES  # it runs from a checkout, installed or not
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*SOURCES, os.environ.get("PYTHONPATH")]))

    from benchmarks.gpu.bench import Bench

    start, problems = time.monotonic(), []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(RLTUI_HOME=f"{scratch}/home", RLTUI_CACHE=f"{scratch}/cache", HF_HUB_OFFLINE="1")
        with Bench(Path(scratch), args.cpu, args.profile) as bench:
            for part in args.parts or PARTS:
                problems += importlib.import_module(f"benchmarks.gpu.{part}").measure(bench)
    print(f"\n{len(problems)} problems, in {time.monotonic() - start:.0f} s", *problems, sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
