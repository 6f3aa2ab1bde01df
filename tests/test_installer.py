"""What scripts/install.sh asks pip for, by what the GPU's driver says. Nothing is really installed."""

import os
import subprocess
from pathlib import Path

import pytest

INSTALLER = Path(__file__).parents[1] / "scripts" / "install.sh"


@pytest.mark.parametrize(
    ("driver", "capabilities", "asked"),
    [
        ("580.95.05", "10.0 9.0", "--editable .[vllm]"),
        ("570.86.10", "9.0", "--torch-backend auto torch>="),
        ("580.95.05", "10.0 7.0", "--torch-backend cu126 torch>="),
        ("470.82.01", "Unknown", "--torch-backend cu126 torch>="),
    ],
)
def test_torch_suits_the_driver_and_the_cards(tmp_path, driver, capabilities, asked):
    answers = f"*driver*) echo {driver};; *compute*) printf '%s\\n' {capabilities};; *) echo GPU 0;;"
    programs = dict.fromkeys(("python", "pip", "uv", "rltui"), 'echo "$@"')
    (tmp_path / "bin").mkdir()
    for name, body in (programs | {"nvidia-smi": f"case $1 in {answers} esac"}).items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    variables = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run([INSTALLER, tmp_path], env=variables, capture_output=True, text=True, check=True)
    assert asked in done.stdout
    assert ("vllm" in done.stdout) != ("without it" in done.stderr)
