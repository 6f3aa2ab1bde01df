"""The whole product, where Ray is installed: check, run, resume and export, with vLLM if it is there too."""

import json
import subprocess
import sys
import time
from importlib.util import find_spec

import torch

from benchmarks.gpu.bench import GIB, Bench
from tests.support import rewards

RLTUI = [sys.executable, "-c", "import sys; from rltui.cli.main import main; sys.exit(main())"]


def measure(bench: Bench) -> list[str]:
    if not find_spec("ray"):
        print("\nRay is not installed, so no whole run was launched.")
        return []
    bench.unload()
    torch.cuda.empty_cache()  # or the run would see this process's cache as used memory
    config = bench.scratch / "launch.yaml"
    settings = {
        "model": {"name": str(bench.model)},
        "data": {"train": "builtin:last_word", "eval": "builtin:last_word", "max_prompt_tokens": 128},
        "reward": {"functions": f"{rewards.__file__}:of_tokens"},
        "rollout": {"max_response_tokens": 8 if bench.on_cpu else 64},
        "train": {"steps": 3, "prompts_per_step": 8, "lr": 1e-5, "offload": "between_phases"},
        "eval": {"max_prompts": 8},
        "cluster": {"device": bench.device, "workers": 1},
    }
    config.write_text(json.dumps(settings))
    print("\nThrough Ray")
    commands = (
        ["run", str(config), "--name", "check", "--json"],
        ["resume", "check", "train.steps=4", "--json"],
        ["export", "check", "--output", str(bench.scratch / "exported")],
    )
    for command in commands[: 1 if bench.on_cpu else None]:
        start = time.monotonic()
        done = subprocess.run([*RLTUI, *command], capture_output=True, text=True)
        if done.returncode:
            return [f"rltui {command[0]} failed: {done.stdout[-2000:]}{done.stderr[-2000:]}"]
        events = list(map(json.loads, done.stdout.splitlines())) if "--json" in command else []
        print(f"{command[0]:8}{time.monotonic() - start:4.0f} s{summary(events) if events else ''}")
    plan = json.loads((bench.scratch / "home/runs/check/run.json").read_text())["memory"]
    print(f"The planned peak was {plan['peak_gib']:.1f} GiB, with CUDA's own memory.")
    return []


def summary(events: list[dict]) -> str:
    started, steps, devices = (
        [e for e in events if e["type"] == kind] for kind in ("started", "step", "device")
    )
    metrics = steps[-1]["metrics"]
    return (
        f", {started[0]['backend']}, to step {steps[-1]['step']}, "
        f"gradient norm {metrics['policy/grad_norm']:.2f}, rollout gap {metrics['policy/rollout_gap']:.4f}, "
        f"{len(devices)} readings of {devices[-1]['name']}, "
        f"peak {max(each['peak_bytes'] or 0 for each in devices) / GIB:.1f} GiB, "
        f"alerts: {[e['code'] for e in events if e['type'] == 'alert']}"
    )
