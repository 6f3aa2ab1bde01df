"""Runs TRL and rltui in turn on the same jobs, on the CPU, and prints the ratios.

    python -m venv /some/where && /some/where/bin/pip install trl==1.20.0
    python benchmarks/speed.py --trl /some/where/bin/python --gsm8k train.jsonl [PART ...]

Parts: step (responses of up to 32 tokens), long (up to 256), full (all of 256), vllm (step, with that
sampler), quickstart, scaling. Nothing else should be running.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from race.arithmetic import groups_by_step, matmul_rate, step_flops
from race.runners import model_that_never_ends, run_rltui, run_trl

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


def compare_steps(args: argparse.Namespace, name: str, tokens: int, *more: str) -> None:
    """rltui runs first. TRL then gets the same prompts, and each response the same length."""
    chats, overrides = gsm8k_job(args, 4 * args.steps, tokens)
    rate = matmul_rate()
    ours = run_rltui(f"rltui-{name}", [*overrides, *more], args.scratch, dashboard=True)
    steps = groups_by_step(ours.folder)
    asked = [
        next(chat for chat in chats if chat["prompt"][0]["content"] in group.prompt)
        for groups in steps
        for group in groups
    ]
    lengths = [[each.tokens for group in groups for each in group.responses] for groups in steps]
    job = {"train": asked, "eval": None, "steps": args.steps, "tokens": tokens, "lengths": lengths}
    theirs = run_trl(args.trl, args.scratch, **job, lr=1e-6)
    if not math.isclose(ours.tokens, theirs.tokens, rel_tol=1e-6):
        sys.exit(f"rltui's responses had {ours.tokens} tokens, and TRL's {theirs.tokens}.")
    rate = max(rate, matmul_rate())
    print(f"\n4 prompts x 8 responses of up to {tokens} tokens, mean of {args.steps} steps")
    print(f"The matmul limit is {rate / 1e9:.0f} GFLOP/s")
    print(f"{'':20}  s/step  generate  the rest  tokens   GiB  faster  of limit")
    for result in (theirs, ours):
        share = f"{step_flops(result.folder) / rate / result.step:.0%}" if result.folder else ""
        times = f"{result.step:8.1f}{result.generate:10.1f}{result.step - result.generate:10.1f}"
        ratio = f"{theirs.step / result.step:7.2f}x"
        print(f"{result.name:20}{times}{result.tokens:8.1f}{result.gib:6.1f}{ratio}{share:>10}", flush=True)


def step(args: argparse.Namespace) -> None:
    compare_steps(args, "step", 32)


def long(args: argparse.Namespace) -> None:
    compare_steps(args, "long", 256)


def full(args: argparse.Namespace) -> None:
    compare_steps(args, "full", 256, f"model.name={model_that_never_ends(args.scratch)}")


def vllm(args: argparse.Namespace) -> None:
    compare_steps(args, "vllm", 32, "rollout.backend=vllm")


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
    parts = {part.__name__: part for part in (step, long, full, vllm, quickstart, scaling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--trl", required=True, help="the Python of an environment with TRL")
    parser.add_argument("--gsm8k", required=True, type=Path, help="GSM8K's train.jsonl")
    parser.add_argument("--steps", type=int, default=3, help="how many to average")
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
