"""How soon the app paints, and what it costs on long and on live runs.

Starts the real `rltui` in a pseudo-terminal of 120x36 and reads what it prints. The runs are generated
events: a load for the viewer, not training.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import pty
import random
import re
import select
import shutil
import statistics
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from rltui.state.metrics import MEANINGS
from rltui_engine.config.loading import load_config
from rltui_engine.config.writing import to_yaml
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.thinning import LONGEST_DEVICE_GAP

METRICS = [*MEANINGS, "time/generate", "time/reward", "time/train", "time/sync"]
PHASES = ("sync", "generate", "reward", "train")
RECORDED = Path(__file__).parents[1] / "tests/app/recorded/grpo"
WEEK = 7 * 86400
HOME_DRAWN = ("quickstart", "help")
RUN_DRAWN = ("completed", "tied groups", "tok/s", "[\u2801-\u28ff]")
_ESCAPE = re.compile(r"\x1b\[[0-9;?<>=$]*[a-zA-Z]")


def step_events(step: int, now: float) -> Iterator[dict]:
    for name in PHASES:
        yield {"type": "phase", "time": now, "name": name, "step": step, "done": 0, "total": 0, "tokens": 0}
    metrics = {name: math.tanh(step / 5000) + random.random() / 5 for name in METRICS}
    yield {"type": "samples", "time": now, "step": step, "path": f"samples/step-{step:06d}.jsonl"}
    yield {"type": "step", "time": now, "step": step, "metrics": metrics}


def device_events(ranks: int, now: float) -> Iterator[dict]:
    for rank in range(ranks):
        memory = {
            "used_bytes": random.randrange(2**35, 2**36),
            "peak_bytes": 2**36,
            "total_bytes": 80 * 2**30,
        }
        use = {"utilization": round(random.random(), 2), "host_used_bytes": 2**37, "kv_cache_used": 0.5}
        about = {"rank": rank, "host": f"node-{rank // 8}", "pid": 100 + rank, "name": "H100"}
        yield {"type": "device", "time": now, **about, **memory, **use}


def append(folder: RunFolder, events: Iterator[dict]) -> None:
    with folder.events.open("a") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)


def write_run(
    home: Path, name: str, steps: int, seconds: int = 1, ranks: int = 8, live: bool = False
) -> RunFolder:
    """`seconds` of device reports, as far apart as the driver keeps them in a long run."""
    folder = RunFolder(home / "runs" / name)
    folder.path.mkdir(parents=True)
    for file in ("config.yaml", "requested.yaml"):
        (folder.path / file).write_text(to_yaml(load_config("quickstart").values))
    start = time.time() - seconds
    started = {"type": "started", "time": start, "step": 0, "total_steps": steps + 1000 * live, "pid": 1}
    append(folder, iter([started]))
    append(folder, (each for step in range(1, steps + 1) for each in step_events(step, start)))
    reports = range(0, seconds, int(LONGEST_DEVICE_GAP))
    append(folder, (each for second in reports for each in device_events(ranks, start + second)))
    if not live:
        append(
            folder, iter([{"type": "finished", "time": time.time(), "status": "completed", "step": steps}])
        )
    return folder


class Viewer:
    def __init__(self, home: Path, *arguments: str) -> None:
        self.terminal, inside = pty.openpty()
        termios.tcsetwinsize(inside, (36, 120))
        env = os.environ | {
            "RLTUI_HOME": str(home),
            "RLTUI_CACHE": str(home / "cache"),
            "TERM": "xterm-256color",
        }
        # An installed package has its bytecode; a checkout may not.
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        env["PYTHONPYCACHEPREFIX"] = str(home / "bytecode")
        self.began = time.perf_counter()
        command = [str(Path(sys.executable).with_name("rltui")), *arguments]
        self.process = psutil.Popen(command, stdin=inside, stdout=inside, stderr=inside, env=env)
        os.close(inside)

    def read(self, seconds: float) -> bytes:
        return os.read(self.terminal, 1 << 16) if select.select([self.terminal], [], [], seconds)[0] else b""

    def wait_for(self, patterns: tuple[str, ...]) -> float:
        seen = b""
        while not all(re.search(each, _ESCAPE.sub("", seen.decode(errors="ignore"))) for each in patterns):
            if time.perf_counter() - self.began > 120:
                raise SystemExit(f"The screen never showed {patterns}.")
            seen += self.read(1)
        return time.perf_counter() - self.began

    def watch(self, seconds: float) -> float:
        """The share of a core that it uses in that time."""
        end, cpu = time.perf_counter() + seconds, self.cpu_seconds()
        while (left := end - time.perf_counter()) > 0:
            self.read(left)
        return (self.cpu_seconds() - cpu) / seconds

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)


def draw(home: Path, label: str, patterns: tuple[str, ...], *arguments: str, repeats: int) -> None:
    results = []
    for _ in range(repeats):
        with contextlib.closing(Viewer(home, *arguments)) as viewer:
            results.append((viewer.wait_for(patterns), viewer.cpu_seconds(), viewer.peak_mib()))
    wall, cpu, memory = map(statistics.median, zip(*results, strict=True))
    size = RunFolder(home / "runs" / arguments[-1]).events_size() / 2**20 if arguments else 0
    if label:
        print(f"{label:<40}{wall:>8.2f}{cpu:>8.2f}{memory:>10.0f}{size:>12.0f}", flush=True)


def follow(home: Path, steps: int, seconds: int) -> float:
    """Each second, 8 devices report and the phase moves on; every fifth, a step ends."""
    folder = write_run(home, "live", steps, live=True)
    with folder.hold_lock(), contextlib.closing(Viewer(home, "attach", "live")) as viewer:
        viewer.wait_for(("● training", *RUN_DRAWN[1:]))
        began, cpu = time.perf_counter(), viewer.cpu_seconds()
        for second in range(seconds):
            now, step = time.time(), steps + 1 + second // 5
            progress = {
                "type": "phase",
                "time": now,
                "name": "generate",
                "step": step,
                "done": second % 5,
                "total": 5,
            }
            append(folder, step_events(step, now) if second % 5 == 4 else iter([progress]))
            append(folder, device_events(8, now))
            while (left := began + second + 1 - time.perf_counter()) > 0:
                viewer.read(left)
        return (viewer.cpu_seconds() - cpu) / (time.perf_counter() - began)


def many_runs(home: Path, count: int) -> bool:
    """The home screen with copies of a real run. Returns whether it is within its limits."""
    for number in range(count):
        shutil.copytree(RECORDED, home / "runs" / f"run-{number}", ignore=shutil.ignore_patterns("samples"))
    drawn = (*HOME_DRAWN, "completed")
    draw(home, "", drawn, repeats=1)  # compiles the bytecode
    shutil.rmtree(home / "cache")
    with contextlib.closing(Viewer(home)) as viewer:
        first = viewer.wait_for(drawn)
        # The oldest run is the last to be read.
        os.write(viewer.terminal, b"/run-0\r")
        whole = viewer.wait_for(("run-0 +✓",))
    times = []
    for _ in range(5):
        with contextlib.closing(Viewer(home)) as viewer:
            times.append(viewer.wait_for(drawn))
    with contextlib.closing(Viewer(home)) as viewer:
        viewer.watch(10)  # it plans the presets' memory
        idle = viewer.watch(24)
    print(f"The home screen with {count:,} finished runs, which should take 1.5 s and 3% at most:")
    print(f"  with nothing cached, it appears in {first:.2f} s, and has read them all in {whole:.1f} s")
    print(f"  after that it appears in {statistics.median(times):.2f} s, and idles at {idle:.1%} of a core")
    return max(first, statistics.median(times)) <= 1.5 and idle < 0.03


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the two largest runs")
    parser.add_argument("--runs", type=int, metavar="N", help="only time the home screen, with so many runs")
    args = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        if args.runs:
            sys.exit(not many_runs(home, args.runs))
        write_run(home, "long", 20_000)
        draw(home, "", HOME_DRAWN, repeats=1)  # compiles the bytecode
        draw(home, "", RUN_DRAWN, "attach", "long", repeats=1)
        print(f"{'Until drawn (median)':<40}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}{'events MiB':>12}")
        draw(home, "home screen", HOME_DRAWN, repeats=5)
        draw(home, f"20,000 steps of {len(METRICS)} metrics", RUN_DRAWN, "attach", "long", repeats=5)
        if not args.quick:
            write_run(home, "longer", 200_000)
            draw(home, "200,000 steps", RUN_DRAWN, "attach", "longer", repeats=3)
            write_run(home, "week", 20_000, seconds=WEEK)
            draw(home, "20,000 steps and a week of 8 devices", RUN_DRAWN, "attach", "week", repeats=3)
        print(f"Following a live run of 20,000 steps on 8 devices: {follow(home, 20_000, 20):.1%} of a core")


if __name__ == "__main__":
    main()
