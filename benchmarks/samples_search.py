"""How soon a search through a long run's samples shows results, and what memory the viewer needs for it.

Starts the real `rltui` in a pseudo-terminal and types into it. The samples are generated words: a load for
the viewer, not training. They have just been written, so the system may have them in its file cache.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import tempfile
import time
from pathlib import Path
from string import ascii_lowercase

from viewer import RUN_DRAWN, Viewer, write_run

from rltui_engine.runs.logprobs import STEP_TOKENS
from rltui_engine.runs.samples import StoredGroup, StoredResponse, write_samples

GROUPS, GROUP_SIZE = 64, 8
# Each of these words is in one response of so many steps, at the far end from where the search starts.
PLANTED = {"EVERY1": 1, "EVERY100": 100}


def write_long_run(home: Path, steps: int, tokens: int) -> float:
    """Returns the size of its samples in MiB."""
    folder = write_run(home, "long", steps)
    words = ["".join(random.choices(ascii_lowercase, k=3)) for _ in range(5000)]

    def text(count: int) -> str:
        return " " + " ".join(random.choices(words, k=count))

    def response(index: int) -> StoredResponse:
        reward, marks = float(index % 3 == 0), "4b" * tokens if index * tokens < STEP_TOKENS else None
        return StoredResponse(text(tokens), reward, {"math": reward}, 0.5, tokens, logprobs=marks)

    groups = []
    for row in range(GROUPS):
        question, responses = text(60), [response(row * GROUP_SIZE + n) for n in range(GROUP_SIZE)]
        groups.append(StoredGroup(question, "42", responses, question, 0, "words", row + 1))
    last, own = groups[-1].responses[-1], groups[-1].responses[-1].text
    for step in range(1, steps + 1):
        planted = [f" {word}!" for word, every in PLANTED.items() if step % every == 1 % every]
        last.text = own + "".join(planted) + " OLDEST!" * (step == 1)
        write_samples(folder, step, groups)
    return sum(each.stat().st_size for each in folder.samples.iterdir()) / 2**20


def settle(viewer: Viewer, seconds: float) -> None:
    end = time.perf_counter() + seconds
    while (left := end - time.perf_counter()) > 0:
        viewer.read(left)


def search(home: Path, word: str) -> tuple[float, float]:
    """Seconds from pasting the word until a row shows it, and the viewer's peak MiB a little later."""
    with contextlib.closing(Viewer(home, "attach", "long")) as viewer:
        viewer.wait_for(RUN_DRAWN)
        os.write(viewer.terminal, b"3/")
        viewer.wait_for(("groups so far",))
        settle(viewer, 2)
        viewer.began = time.perf_counter()
        os.write(viewer.terminal, f"\x1b[200~{word}\x1b[201~".encode())
        seconds = viewer.wait_for((word.upper(),))
        settle(viewer, 3)
        return seconds, viewer.peak_mib()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--tokens", type=int, default=256, help="in a response, of 4 characters each")
    args = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        size = write_long_run(Path(name), args.steps, args.tokens)
        print(f"{args.steps:,} steps of {GROUPS * GROUP_SIZE} responses: {size:,.0f} MiB of samples")
        search(Path(name), "every1!")  # compiles the bytecode
        print(f"{'The word is in one response of':<34}{'first result s':>16}{'peak MiB':>10}")
        cases = {"every1!": "each step", "every100!": "each 100 steps", "oldest!": "the oldest step"}
        for word, where in cases.items():
            seconds, memory = search(Path(name), word)
            print(f"{where:<34}{seconds:>16.2f}{memory:>10.0f}", flush=True)


if __name__ == "__main__":
    main()
