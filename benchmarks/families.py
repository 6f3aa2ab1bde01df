"""Measures the gap between vLLM and the trainer around an update, on a tiny random model of each family.

python -m benchmarks.families [FAMILY…]
"""

import sys
import tempfile
from pathlib import Path

from rltui_engine.runs.failure import RunFailure
from tests.support.tiny_models import RECENT_FAMILIES
from tests.support.vllm_gaps import DELTA_NETS, gaps_around_an_update


def main() -> None:
    print("| Family | dtype | Before | After an update | After it, with no sync |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for family in sys.argv[1:] or RECENT_FAMILIES:
            dtype = "bfloat16" if family in DELTA_NETS else "float32"
            try:
                figures = " | ".join(
                    f"{gap:.1e}" for gap in gaps_around_an_update(Path(folder) / family, family)
                )
            except RunFailure as failure:
                figures = f"{failure} | |"
            print(f"| `{family}` | {dtype} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
