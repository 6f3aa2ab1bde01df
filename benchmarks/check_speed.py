"""How long the check takes: whole commands from process start, and the rules after one edit.

It needs SmolLM2-135M-Instruct's config and tokenizer, from the hub or its cache.

    python benchmarks/check_speed.py PATH/TO/gsm8k/train.jsonl
"""

import argparse
import json
import os
import pty
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from rltui_engine.config.loading import load_config
from rltui_engine.machine.hardware import parse_hardware
from rltui_engine.preflight.check import evaluate
from rltui_engine.preflight.facts import gather_facts
from tests.support.model_figures import write_config_json

RLTUI = Path(sys.executable).with_name("rltui")
Row = tuple[str, float, Callable[[], object]]  # what is timed, its limit in seconds, and one go at it


def run_check(*words: str, holds: Callable[[dict], object]) -> None:
    done = subprocess.run([RLTUI, "check", *words, "--json"], capture_output=True, text=True)
    if not done.stdout or not holds(json.loads(done.stdout)):
        sys.exit(f"Unexpected result of rltui check {' '.join(words)}:\n{done.stdout}{done.stderr}")


def until_an_error_shows(*words: str) -> None:
    """In a terminal, the rules' errors are printed before the data and the rewards are tried."""
    screen, terminal = pty.openpty()
    with subprocess.Popen([RLTUI, "check", *words], stdout=terminal) as process, open(screen, "rb") as lines:
        os.close(terminal)
        next(line for line in lines if "✗".encode() in line)
        process.terminate()


def commands(gsm8k: Path, scratch: Path, model: str) -> Iterator[Row]:
    def forgetful(*words: str, holds: Callable[[dict], object]) -> Callable[[], None]:
        """Only the model's facts stay cached: rows are read, tokenised and scored anew."""

        def go() -> None:
            shutil.rmtree(scratch / "cache" / "data", ignore_errors=True)
            run_check(*words, holds=holds)

        return go

    def is_fixed(report: dict) -> object:
        return report["fix"]

    yield "A misspelt key, until it shows", 1, lambda: until_an_error_shows("quickstart", "train.lrr=1")
    yield (
        "A group of one, until it shows",
        1,
        lambda: until_an_error_shows("quickstart", "rollout.group_size=1"),
    )
    yield "A misspelt key", 1, forgetful("quickstart", "train.lrr=1", holds=lambda report: not report["ok"])
    yield "A group of one, with its fix", 1, forgetful("quickstart", "rollout.group_size=1", holds=is_fixed)
    refused = "import rltui; assert rltui.check('quickstart', {'rollout.group_size': 1}).fix"
    yield "The same from Python", 1, lambda: subprocess.run([sys.executable, "-c", refused], check=True)
    plan = ["grpo-gsm8k-7b", model, "--hardware", "1xRTX4090", "train.offload=none"]
    yield "A --hardware plan that doesn't fit, with its fix", 1, forgetful(*plan, holds=is_fixed)
    full = ["quickstart", f"data.train={gsm8k}", "data.max_prompt_tokens=512", "reward.functions=math"]

    def has_all_rows(report: dict) -> bool:
        return report["ok"] and report["data"]["rows"] == 7473

    yield "GSM8K's 7,473 rows", 5, forgetful(*full, holds=has_all_rows)
    yield "The same check again", 5, lambda: run_check(*full, holds=has_all_rows)


def edits(model: str) -> Iterator[Row]:
    draft = load_config("grpo-gsm8k-7b", [model, "checkpoint.dir=/shared"])
    for spec, edit, is_mistake in (
        ("8xA100-80G", "rollout.max_response_tokens=2048", False),
        ("4x8xH100-80G", "rollout.max_response_tokens=2048", False),
        ("8xA100-80G", "train.micro_batch_tokens=1000000", True),
    ):
        facts = gather_facts(draft, parse_hardware(spec))

        def go(facts=facts, edit=edit, is_mistake=is_mistake) -> None:
            report = evaluate(draft.with_overrides([edit]), facts)
            assert bool(report.fix) == (not report.ok) == is_mistake

        yield f"The rules after one edit, on {spec}" + ", with a fix" * is_mistake, 0.03, go


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("gsm8k", type=Path, help="GSM8K's train.jsonl")
    parser.add_argument("--repeats", type=int, default=5)
    args, misses = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ.update(RLTUI_HOME=str(scratch / "home"), RLTUI_CACHE=str(scratch / "cache"))
        model = f"model.name={write_config_json(scratch, 'Qwen2-7B-Instruct')}"
        started = time.perf_counter()
        run_check("quickstart", holds=lambda report: report["ok"])
        print(
            f"The first check of a model, which caches its tokenizer: {time.perf_counter() - started:.1f} s\n"
        )
        print("| What | Median, ms | Slowest, ms | Limit, ms |\n|---|--:|--:|--:|")
        for name, limit, go in (*commands(args.gsm8k.absolute(), scratch, model), *edits(model)):
            times = []
            for _ in range(args.repeats):
                started = time.perf_counter()
                go()
                times.append(time.perf_counter() - started)
            median = statistics.median(times)
            misses += median >= limit
            print(
                f"| {name} | {1000 * median:,.0f} | {1000 * max(times):,.0f} | {1000 * limit:,.0f} |",
                flush=True,
            )
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
