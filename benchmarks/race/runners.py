"""Runs one job with TRL or with rltui, and measures its time and the memory of all its processes."""

import json
import os
import pty
import shutil
import subprocess
import sys
import termios
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import psutil

from rltui_engine.config.schema import ModelConfig
from rltui_engine.models.files import model_folder, read_json
from rltui_engine.runs.folder import RunFolder, runs_folder

RLTUI = str(Path(sys.executable).with_name("rltui"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Result:
    name: str
    step: float  # mean seconds
    generate: float
    tokens: float  # mean length of a response
    rewards: list[float]
    evals: list[float]
    seconds: float  # from command to exit
    gib: float
    folder: RunFolder | None = None


def model_that_never_ends(scratch: Path) -> str:
    """A copy whose end of text is a token that it doesn't write, so that every response reaches the limit."""
    folder, token = scratch / "model", "<empty_output>"
    shutil.copytree(model_folder(ModelConfig(MODEL), "weights"), folder, dirs_exist_ok=True)
    by_id = {"eos_token_id": read_json(folder / "vocab.json")[token]}
    by_text = {"eos_token": token}
    changes = {"config": by_id, "generation_config": by_id}
    changes |= {"tokenizer_config": by_text, "special_tokens_map": by_text}
    for name, change in changes.items():
        path = folder / f"{name}.json"
        path.write_text(json.dumps(read_json(path) | change))
    return str(folder)


def run_trl(python: str, scratch: Path, **job: object) -> Result:
    result, spec = scratch / "trl-result.json", scratch / "trl-job.json"
    spec.write_text(json.dumps({"model": MODEL, "folder": str(scratch / "trl"), "result": str(result)} | job))
    seconds, gib = _watch([python, str(Path(__file__).with_name("trl_job.py")), str(spec)], scratch)
    return Result(**json.loads(result.read_text()), seconds=seconds, gib=gib)


def run_rltui(
    name: str, overrides: list[str], scratch: Path, dashboard: bool = False, preset: str = "quickstart"
) -> Result:
    folder = RunFolder(runs_folder() / name)
    command = [RLTUI, "run", preset, "--name", name, "--no-ui", "cluster.device=cpu", *overrides]
    with _dashboard(folder) if dashboard else nullcontext():
        seconds, gib = _watch(command, scratch, folder)
    events = [json.loads(line) for line in folder.events.read_bytes().splitlines()]

    def series(kind: str, metric: str) -> list[float]:
        return [event["metrics"][metric] for event in events if event["type"] == kind]

    step, generate, tokens = (
        fmean(series("step", m)) for m in ("time/step", "time/generate", "response/tokens")
    )
    rewards, evals = series("step", "reward/mean"), series("eval", "reward/mean")
    return Result(name, step, generate, tokens, rewards, evals, seconds, gib, folder)


def _watch(command: list[str], scratch: Path, folder: RunFolder | None = None) -> tuple[float, float]:
    """Seconds, and the peak sum of resident memory. Shared pages count once for each process."""
    start, peak = time.monotonic(), 0
    with (scratch / "output").open("w+") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        while process.poll() is None:
            driver = folder and folder.driver()
            family = _family([os.getpid(), *([driver.pid] if driver else [])])
            for _ in range(10):  # finding the family takes longer than reading its memory
                peak = max(peak, sum(map(_resident, family)))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read()[-3000:]}")
    return time.monotonic() - start, peak / 2**30


def _family(pids: list[int]) -> set[psutil.Process]:
    family = set()
    for pid in pids:
        with suppress(psutil.Error):
            family |= {psutil.Process(pid), *psutil.Process(pid).children(recursive=True)}
    return family - {psutil.Process()}


def _resident(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


@contextmanager
def _dashboard(folder: RunFolder):
    """The real dashboard, on a terminal of 120 x 36, from when the run appears."""
    terminal, screen = pty.openpty()
    termios.tcsetwinsize(screen, (36, 120))
    viewers = []

    def attach() -> None:
        while not folder.events.exists():
            time.sleep(0.2)
        streams = {"stdin": screen, "stdout": screen, "stderr": screen}
        environment = os.environ | {"TERM": "xterm-256color"}
        viewers.append(subprocess.Popen([RLTUI, "attach", folder.name], env=environment, **streams))
        with suppress(OSError):
            while os.read(terminal, 1 << 16):
                pass

    threading.Thread(target=attach, daemon=True).start()
    try:
        yield
        if not viewers or viewers[0].poll() is not None:
            sys.exit("The dashboard did not stay attached.")
    finally:
        for viewer in viewers:
            viewer.kill()
            viewer.wait()
        os.close(screen)
