import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_gpu_check_runs_on_a_cpu():
    script = Path(__file__).parents[2] / "benchmarks" / "gpu_check.py"
    done = subprocess.run([sys.executable, script, "--cpu", "--profile"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in ("float16, between_phases", "plain", "25,000", "matrix products", "✓ resume", "\n0 problems"):
        assert line in done.stdout
