"""The product's own trials, where Ray is installed: on every GPU, and with vLLM if it is there too."""

import json
import subprocess
import sys
from importlib.util import find_spec

import torch

from benchmarks.gpu.bench import Bench

RLTUI = [sys.executable, "-c", "import sys; from rltui.cli.main import main; sys.exit(main())"]


def measure(bench: Bench) -> list[str]:
    if not find_spec("ray"):
        print("\nRay is not installed, so the trials were not run.")
        return []
    bench.unload()
    torch.cuda.empty_cache()  # or the trials would see this process's cache as used memory
    config = bench.scratch / "rehearsed.yaml"
    settings = {
        "model": {"name": str(bench.model)},
        "data": {"train": "builtin:last_word"},
        "reward": {"functions": "exact"},
    }
    config.write_text(json.dumps(settings))
    problems = []
    for command in [["doctor"]] if bench.on_cpu else [["doctor"], ["check", str(config)]]:
        print(f"\nrltui {command[0]} --trial", flush=True)
        if subprocess.run([*RLTUI, *command, "--trial", f"cluster.device={bench.device}"]).returncode:
            problems.append(f"rltui {command[0]} --trial failed")
    return problems
