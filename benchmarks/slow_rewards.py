"""How long 256 reward calls take if each waits a second, and how many are in flight at once.

Usage: python -m benchmarks.slow_rewards
"""

import sys
import tempfile
import time
from pathlib import Path

from rltui_engine.config.schema import Config
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.samples import Episode, Group, Prompt, Sample, episodes_of
from tests.support.endpoint import Endpoint, completion

CALLS, TARGET_SECONDS, LIMIT = 256, 8, Config().reward.concurrency
# Each scores with the time at which it began to wait.
CODE = """
import asyncio, time
async def awaits(response):
    return await asyncio.sleep(1, time.monotonic())
def sleeps(response):
    began = time.monotonic()
    time.sleep(1)
    return began
"""


def judged(question: str) -> tuple:
    began = time.monotonic()
    time.sleep(1)
    return completion(f"{began:.6f}")


def measure(entry: dict) -> tuple[float, int]:
    groups = [Group(Prompt([], "Q"), [Episode(Sample([]), "A") for _ in range(8)]) for _ in range(CALLS // 8)]
    with RewardPool(Config().replace({"reward.functions": [entry]})) as pool:
        pool.binders()
        start = time.monotonic()
        pool.score_all(groups)
        seconds = time.monotonic() - start
    starts = [episode.score.total for episode in episodes_of(groups)]
    return seconds, max(sum(start <= moment < start + 1 for start in starts) for moment in starts)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, Endpoint(judged) as endpoint:
        (file := Path(folder, "waiting.py")).write_text(CODE)
        judge = {"url": endpoint.url, "model": "any", "prompt": "{response}"}
        results = {
            "An `async` function": measure({"function": f"{file}:awaits"}),
            "A plain one with `concurrency`": measure({"function": f"{file}:sleeps", "concurrency": LIMIT}),
            "`judge`": measure({"function": "judge", "args": judge}),
        }
    for name, (seconds, most) in results.items():
        print(f"| {name} | {seconds:.1f} | {most} |")
    return not all(seconds < TARGET_SECONDS and most <= LIMIT for seconds, most in results.values())


if __name__ == "__main__":
    sys.exit(main())
