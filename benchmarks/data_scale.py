"""Time and memory to load a data file, from 100,000 to 1,000,000 rows.

Usage: python benchmarks/data_scale.py [--format jsonl|csv|parquet] [--rows 100000 1000000] [--model NAME]
Each size is loaded in a fresh process, as a run does it: read, validate, count every prompt's tokens,
shuffle, and take a step. "again" repeats that with the counts cached, as a run finds them after its check.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean

from rltui_engine.config.schema import Config
from rltui_engine.data.dataset import load_dataset
from rltui_engine.data.order import TrainingOrder
from rltui_engine.home import cache_folder
from rltui_engine.jobs.output import write_rows
from rltui_engine.models.tokenizer import load_tokenizer

GIB = 2**30
PEAK_LIMIT = 2 * GIB
NOISE = 1.15  # how much the time for each row may differ between two sizes that scale alike


def word_problems(count: int) -> Iterator[dict]:
    random = Random(0)
    for index in range(count):
        boxes, each = random.randint(2, 9999), random.randint(2, 99)
        question = f"A shop has {boxes} boxes of {each} pens. How many pens is that?"
        working = f"Each of the {boxes} boxes holds {each} pens, so we multiply the two numbers.\n" * 4
        yield {"id": index, "question": question, "answer": f"{working}#### {boxes * each}"}


def load(file: str, model: str) -> None:
    config = Config().replace({"model.name": model, "data.train": [file], "data.max_prompt_tokens": 4096})
    dataset = load_dataset(config, "train", load_tokenizer(config.model))
    TrainingOrder(dataset, config).take(0, 1024)
    status = Path("/proc/self/status").read_text()
    print(json.dumps([len(dataset), int(status.split("VmHWM:")[1].split()[0]) * 1024]))


def measure(file: Path, rows: int, model: str, cached: bool) -> tuple[float, int]:
    if not cached:
        shutil.rmtree(cache_folder() / "data", ignore_errors=True)
    began = time.perf_counter()
    output = subprocess.check_output([sys.executable, __file__, "--load", str(file), "--model", model])
    loaded, peak = json.loads(output)
    assert loaded == rows
    return time.perf_counter() - began, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=("jsonl", "csv", "parquet"), default="jsonl")
    parser.add_argument("--rows", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--load", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.load:
        load(args.load, args.model)
        return 0
    results = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RLTUI_CACHE"] = folder
        load_tokenizer(Config().replace({"model.name": args.model}).model)
        print("     rows  file MiB  seconds  µs a row  again, s  peak GiB")
        for rows in args.rows:
            file = Path(folder, f"rows.{args.format}")
            write_rows(file, lambda rows=rows: word_problems(rows))
            # A short load is repeated, so that both sizes meet the machine's drift for a like time.
            repeats = min(max(args.rows) // rows, 5)
            loads = [measure(file, rows, args.model, cached=False) for _ in range(repeats)]
            seconds, peak = fmean(each for each, _ in loads), max(each for _, each in loads)
            again, _ = measure(file, rows, args.model, cached=True)
            size, each = file.stat().st_size / 2**20, seconds / rows * 1e6
            print(f"{rows:9,}  {size:8.0f}  {seconds:7.1f}  {each:8.0f}  {again:8.1f}  {peak / GIB:8.2f}")
            results.append((rows, seconds, peak))
    growth, slower, larger = (after / before for before, after in zip(*results, strict=True))
    print(f"{growth:.0f}× the rows: {slower:.1f}× the time, {larger:.1f}× the memory")
    return 0 if slower <= growth * NOISE and larger <= growth and results[-1][2] < PEAK_LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
