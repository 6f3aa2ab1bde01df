"""How long checking GSM8K takes, as a ratio to another checkout of rltui. The two take turns.

git worktree add /tmp/release 2b98d44
python benchmarks/check_against.py PATH/TO/gsm8k/train.jsonl /tmp/release
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RLTUI = Path(sys.executable).with_name("rltui")
LIMIT = 1.5


def time_check(checkout: Path, gsm8k: Path, scratch: Path) -> tuple[float, float]:
    """Seconds by the clock, and of CPU. Only the tokenizer stays cached."""
    shutil.rmtree(scratch / "cache" / "data", ignore_errors=True)
    env = os.environ | {
        "PYTHONPATH": f"{checkout}/app:{checkout}/engine",
        "PYTHONDONTWRITEBYTECODE": "",  # an installed package has its bytecode
        "RLTUI_HOME": str(scratch / "home"),
        "RLTUI_CACHE": str(scratch / "cache"),
    }
    words = ["quickstart", f"data.train={gsm8k}", "data.max_prompt_tokens=512", "reward.functions=math"]
    began, cpu = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([RLTUI, "check", *words, "--json"], capture_output=True, text=True, env=env)
    if done.returncode or json.loads(done.stdout)["data"]["rows"] != 7473:
        sys.exit(f"Unexpected result of the check in {checkout}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began, sum(os.times()[2:4]) - cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("gsm8k", type=Path, help="GSM8K's train.jsonl")
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    checkouts = {"other": args.other.absolute(), "this": Path(__file__).absolute().parents[1]}
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [
            [time_check(path, args.gsm8k.absolute(), Path(scratch, name)) for name, path in checkouts.items()]
            for _ in range(1 + args.repeats)
        ][1:]  # the first fills the caches
    other, this = ([*map(statistics.median, zip(*own, strict=True))] for own in zip(*rounds, strict=True))
    print("| Median | Other, s | This, s | Ratio |\n|---|--:|--:|--:|")
    for clock, before, now in zip(("Wall", "CPU"), other, this, strict=True):
        print(f"| {clock} | {before:.2f} | {now:.2f} | {now / before:.2f} |")
    return 1 if this[0] > LIMIT * other[0] else 0


if __name__ == "__main__":
    sys.exit(main())
