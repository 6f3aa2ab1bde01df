"""A user's reward that files beside the run can hold up, or blow up."""

import time
import zlib
from pathlib import Path

# With this weight, an exploded score is infinite in float32, and makes the gradient NaN.
WEIGHT = 1e20


def reward(response, controls):
    while (Path(controls) / "hold").exists():
        time.sleep(0.05)
    time.sleep(0.02)  # leaves the cores to the test
    score = zlib.crc32(response.encode()) % 100 / 100
    return score * 1e30 if (Path(controls) / "explode").exists() else score / WEIGHT
