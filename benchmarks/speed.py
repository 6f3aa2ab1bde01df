"""Runs TRL and rltui in turn on the same jobs, on the CPU, and prints the ratios.

    python -m venv /some/where && /some/where/bin/pip install trl==1.20.0
    python benchmarks/speed.py --trl /some/where/bin/python --gsm8k train.jsonl [PART ...]

Parts: step, long (256-token responses), quickstart, scaling. Nothing else should be running.
"""

import argparse
import json
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

from race.arithmetic import matmul_rate, step_flops
from race.runners import run_rltui, run_trl

from rltui_engine.data.tasks import task_rows

VARIED = f"{Path(__file__).resolve().parents[1]}/tests/support/rewards.py:varied"


def gsm8k_job(args: argparse.Namespace, rows: int, tokens: int) -> tuple[list[dict], list[str]]:
    """The first rows of GSM8K for TRL, and the overrides that give rltui the same."""
    questions = [json.loads(line)["question"] for line in args.gsm8k.read_text().splitlines()[:rows]]
    chats = [{"prompt": [{"role": "user", "content": question}]} for question in questions]
    path = args.scratch / f"gsm8k-{rows}.jsonl"
    path.write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    sizes = [f"rollout.max_response_tokens={tokens}", "data.max_prompt_tokens=192", "train.epochs=1"]
    return chats, [f"data.train={path}", "data.eval=", f"reward.functions={VARIED}", "train.lr=1e-6", *sizes]


def compare_steps(args: argparse.Namespace, steps: int, tokens: int, backends: list[str]) -> None:
    chats, overrides = gsm8k_job(args, 4 * steps, tokens)
    rate = matmul_rate()
    theirs = run_trl(args.trl, args.scratch, train=chats, eval=None, steps=steps, tokens=tokens, lr=1e-6)
    print(f"\n4 prompts x 8 responses of up to {tokens} tokens, mean of {steps} steps")
    print(f"The matmul limit is {rate / 1e9:.0f} GFLOP/s")
    print(f"{'':20}  s/step  generate  the rest  tokens   GiB  faster  of limit")
    ours = (
        run_rltui(f"{each}-{tokens}", [*overrides, f"rollout.backend={each}"], args.scratch, dashboard=True)
        for each in backends
    )
    for result in (theirs, *ours):
        share = f"{step_flops(result.folder) / rate / result.step:.0%}" if result.folder else ""
        times = f"{result.step:8.1f}{result.generate:10.1f}{result.step - result.generate:10.1f}"
        ratio = f"{theirs.step / result.step:7.2f}x"
        print(f"{result.name:20}{times}{result.tokens:8.0f}{result.gib:6.1f}{ratio}{share:>10}")


def step(args: argparse.Namespace) -> None:
    compare_steps(args, 3, 32, ["transformers", *(["vllm"] if find_spec("vllm") else [])])


def long(args: argparse.Namespace) -> None:
    compare_steps(args, 1, 256, ["transformers"])


def quickstart(args: argparse.Namespace) -> None:
    rows = {split: list(task_rows("last_word", split)) for split in ("train", "eval")}
    theirs = run_trl(args.trl, args.scratch, **rows, steps=15, tokens=8, lr=2e-5)
    print(f"\nThe quickstart\n{'':20}{'seconds':>8}{'of TRL':>8}{'GiB':>6}{'last 5 steps':>14}  held out")
    same_job = ["train.steps=15", "train.lr=2e-5", "train.schedule=constant"]
    for result in (theirs, run_rltui("rltui", same_job, args.scratch)):
        learning = f"{fmean(result.rewards[-5:]):14.2f}  {result.evals[0]:.2f} to {result.evals[-1]:.2f}"
        times = f"{result.seconds:8.0f}{result.seconds / theirs.seconds:8.2f}"
        print(f"{result.name:20}{times}{result.gib:6.1f}{learning}")


def scaling(args: argparse.Namespace) -> None:
    _, overrides = gsm8k_job(args, 20, 16)
    print("\nThe same 20 prompts x 4 responses of 16 tokens\n  a step  budget  s/step  ratio   GiB")
    first = None
    for prompts, budget in ((2, 256), (20, 256), (20, 2560)):
        sizes = [
            f"train.prompts_per_step={prompts}",
            f"train.micro_batch_tokens={budget}",
            "rollout.group_size=4",
        ]
        result = run_rltui(f"scaling-{prompts}-{budget}", overrides + sizes, args.scratch)
        first = first or result.step
        print(f"{prompts:8}{budget:8}{result.step:8.1f}{result.step / first:7.1f}{result.gib:6.1f}")


def main() -> None:
    parts = {part.__name__: part for part in (step, long, quickstart, scaling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--trl", required=True, help="the Python of an environment with TRL")
    parser.add_argument("--gsm8k", required=True, type=Path, help="GSM8K's train.jsonl")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part is called {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        os.environ.update(RLTUI_HOME=scratch, HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
        for name in args.parts or parts:
            parts[name](args)


if __name__ == "__main__":
    main()
