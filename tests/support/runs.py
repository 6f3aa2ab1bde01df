"""Run folders made without training, and a driver that only obeys the lock and the signals."""

import json
import sys
import time
from pathlib import Path

from rltui_engine.config.loading import load_config
from rltui_engine.launch.record import Plan, new_info, write_record
from rltui_engine.records import decode_lines
from rltui_engine.runs.checkpoints import LoopState
from rltui_engine.runs.events import parse_events
from rltui_engine.runs.folder import RunFolder, runs_folder
from rltui_engine.runs.progress import RunProgress
from rltui_engine.runs.writer import EventWriter

SCRIPTED_DRIVER = [sys.executable, str(Path(__file__).parent / "scripted_driver.py")]


def started(step=0, total=10, time=0.0):
    fields = {"name": "r", "step": step, "total_steps": total, "workers": 1, "backend": "vllm", "pid": 7}
    return {"type": "started", "time": time, **fields}


def step(number, reward=0.5, time=None, **metrics):
    metrics = {"reward/mean": reward} | {name.replace("_", "/", 1): value for name, value in metrics.items()}
    return {
        "type": "step",
        "time": float(number) if time is None else time,
        "step": number,
        "metrics": metrics,
    }


def evaluated(step, reward):
    return {"type": "eval", "time": float(step), "step": step, "metrics": {"reward/mean": reward}}


def phase(name, step=1, time=0.0, **fields):
    return {
        "type": "phase",
        "time": time,
        "name": name,
        "step": step,
        "done": 0,
        "total": 0,
        "tokens": 0,
    } | fields


def device(rank=0, used=10, time=0.0, **fields):
    sizes = {"used_bytes": used, "peak_bytes": used, "total_bytes": 1000}
    return (
        {"type": "device", "time": time, "rank": rank, "host": "h", "pid": 9, "name": "cpu"} | sizes | fields
    )


def finished(status="completed", step=0, time=100.0, **fields):
    return {"type": "finished", "time": time, "status": status, "step": step, **fields}


def typed(*events):
    """As a viewer gets them from a file."""
    return parse_events("\n".join(map(json.dumps, events)).encode())


def written(folder, type=None):
    """The run's events as plain JSON: all, or those of one type."""
    events = decode_lines(folder.read("events.jsonl"), dict)
    return [event for event in events if type in (None, event["type"])]


def progress_of(folder, listen=lambda event: None):
    """What a job reports to. `listen` hears each event once it is written."""

    class Heard(EventWriter):
        def emit(self, event):
            super().emit(event)
            listen(event)

    return RunProgress(Heard(folder))


def append(folder, *events):
    with folder.events.open("a") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)


def make_run(name, *events, overrides=()):
    folder, draft = RunFolder(runs_folder() / name), load_config("quickstart", overrides)
    folder.path.mkdir(parents=True)
    write_record(folder, new_info(name, draft), Plan(draft, draft.config, []))
    append(folder, *events)
    return folder


def save_checkpoint(store, step, launch=0):
    staging = store.begin(step)
    (staging / "policy").mkdir()
    (staging / "policy" / "shard").write_bytes(bytes([step]) * 100)
    return store.publish(staging, step, LoopState(4 * step, launch))


def wait_until(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
