"""How often the `math` reward agrees with the right/wrong marks that come with GSM8K.

Usage: python benchmarks/math_agreement.py GSM8K_FOLDER
The folder is `grade_school_math/data` of openai/grade-school-math (Cobbe et al., 2021; MIT licence).
"""

import argparse
import json
import sys
import time
from pathlib import Path

from rltui_engine.config.schema import Config
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.samples import Episode, Group, Prompt, Sample

TARGET = 0.995


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def marked_solutions(folder: Path) -> list[tuple[Group, bool]]:
    """Each solution is scored against the reference of test.jsonl, in its published `#### 72` form."""
    references = {row["question"]: row["answer"] for row in read(folder / "test.jsonl")}
    solutions = []
    for row in read(folder / "example_model_solutions.jsonl"):
        prompt = Prompt([], row["question"], references[row["question"]])
        marked = (value for value in row.values() if isinstance(value, dict))
        solutions += [
            (Group(prompt, [Episode(Sample([]), one["solution"])]), one["is_correct"]) for one in marked
        ]
    return solutions


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path, help="the folder, or example_model_solutions.jsonl in it")
    path = parser.parse_args().gsm8k
    solutions = marked_solutions(path if path.is_dir() else path.parent)
    began = time.perf_counter()
    with RewardPool(Config().replace({"reward.functions": ["math"]})) as pool:
        pool.score_all([group for group, _ in solutions])
    seconds = time.perf_counter() - began
    differing = [(group, mark) for group, mark in solutions if group.rewards != [float(mark)]]
    for group, mark in differing:
        text = group.episodes[0].text
        reference = group.prompt.answer.rpartition("#### ")[2]
        print(f"marked {'right' if mark else 'wrong'}, reference {reference}: …{text[-70:]!r}")
    agreeing = len(solutions) - len(differing)
    agreement = agreeing / len(solutions)
    print("solutions  agree  agreement  target  seconds")
    print(f"{len(solutions):9}  {agreeing:5}  {agreement:9.2%}  {TARGET:6.1%}  {seconds:7.1f}")
    return 0 if agreement >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
