"""How long it takes to read long runs back: python benchmarks/long_runs.py [--quick]

The events are synthetic, in the shape and number that a driver writes. Each row runs in a new process.
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rltui_engine.records import encode, to_json
from rltui_engine.runs.events import DeviceEvent, StartedEvent
from rltui_engine.runs.folder import find_run
from rltui_engine.runs.follow import read_state
from rltui_engine.runs.listing import list_runs
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.thinning import Thinner

METRICS = [
    *("reward/mean", "reward/std", "reward/missing", "reward/by/math", "groups/tied", "response/tokens"),
    *("response/truncated", "policy/loss", "policy/grad_norm", "policy/entropy", "policy/ref_kl"),
    *("policy/clipped", "policy/lr", "policy/rollout_gap", "time/step", "time/generate", "time/reward"),
    *("time/train", "time/sync", "throughput/generate", "throughput/train"),
]
DAY = 86400


def steps(count: int) -> Iterator[dict[str, Any]]:
    rows = [{name: random.random() for name in METRICS} for _ in range(100)]
    for step in range(1, count + 1):
        at = {"time": step * 20.0, "step": step}
        for name in ("sync", "generate", "reward", "train"):
            yield {"type": "phase", **at, "name": name, "done": 0, "total": 512, "tokens": 0}
        yield {"type": "samples", **at, "path": f"samples/step-{step:06d}.jsonl"}
        yield {"type": "step", **at, "metrics": rows[step % 100]}


def devices(seconds: int, count: int = 8) -> Iterator[dict[str, Any]]:
    """One report a second, thinned as the driver does; every rank reports the same."""
    thinner = Thinner()
    fields = {"host": "gpu-a", "pid": 1, "name": "H100", "used_bytes": 6 << 33, "peak_bytes": 7 << 33}
    fields |= {"total_bytes": 80 << 30, "utilization": 0.9, "host_used_bytes": 1 << 35, "kv_cache_used": 0.5}
    for second in range(seconds):
        if thinner.keeps(event := DeviceEvent(0, time=float(second), **fields)):
            yield from (to_json(event) | {"rank": rank} for rank in range(count))


def measure() -> None:
    folder, start = find_run("long"), time.process_time()
    list_runs()
    listed = time.process_time()
    events = read_state(FolderSource(folder), folder.name).revision
    folded, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    size = folder.events_size() / 2**20
    print(f"{events:>11,}{size:>10.0f}{folded - listed:>9.2f}{peak:>10.0f}{(listed - start) * 1000:>9.1f}")


def main(quick: bool) -> None:
    cases = {"20,000 steps": steps(20_000), "a day of 8 devices": devices(DAY)}
    if not quick:
        cases |= {"200,000 steps": steps(200_000), "a week of 8 devices": devices(7 * DAY)}
    print(f"{'CPU time':<20}{'events':>11}{'file MiB':>10}{'fold s':>9}{'peak MiB':>10}{'list ms':>9}")
    for label, events in cases.items():
        with tempfile.TemporaryDirectory() as home:
            (folder := Path(home, "runs", "long")).mkdir(parents=True)
            (folder / "run.json").write_text(
                json.dumps({"format": 1, "launches": [{"time": 0, "offset": 0}]})
            )
            with (folder / "events.jsonl").open("w") as file:
                file.write(encode(StartedEvent("long", 0, 10**6, 8, "vllm", 1, time=0)) + "\n")
                file.writelines(json.dumps(event) + "\n" for event in events)
            print(f"{label:<20}", end="", flush=True)
            subprocess.run(
                [sys.executable, __file__, "--measure"], env=os.environ | {"RLTUI_HOME": home}, check=True
            )


if __name__ == "__main__":
    measure() if "--measure" in sys.argv else main("--quick" in sys.argv)
