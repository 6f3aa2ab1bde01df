"""The plan's estimate of the training phase against torch's own tracking of the real trainer.

The trainer runs whole models on fake tensors and a fake process group, so this needs no GPU and little RAM.
The estimate must be within 10% of the trace, and never more than 5% under it.

    python benchmarks/memory_plan.py [--only TEXT] [--jobs N]
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from rltui_engine.config.loading import Draft
from rltui_engine.machine.units import GIB
from rltui_engine.models.shape import read_shape
from rltui_engine.planning.trainer_memory import training_peak
from tests.support.model_figures import figures_of

COMMON = (
    "cluster.device=cuda model.dtype=bfloat16 train.offload=none train.prompts_per_step=1024 "
    "data.max_prompt_tokens=1024 rollout.max_response_tokens=1024 rollout.group_size=16 "
    "train.keep_layers=0 train.keep_logits=false train.compile=false"
)


class Case(NamedTuple):
    model: str
    ranks: int
    tokens: int
    checkpointing: bool
    more: str = ""


CASES = [
    Case("Qwen3.5-9B", 8, 4096, True),
    Case("Qwen3.5-9B", 8, 1024, False, "data.max_prompt_tokens=512 rollout.max_response_tokens=512"),
    Case("Qwen3-30B-A3B", 8, 8192, True),
    Case("gemma-3-4b-it", 8, 8192, False),
    Case("Qwen2.5-32B-Instruct", 8, 4096, True),
    Case("Qwen2.5-14B-Instruct", 8, 16384, True),
    Case("Qwen2.5-14B-Instruct", 4, 2048, False, "model.lora_rank=32"),
    Case("Qwen3-8B", 8, 4096, False),
    Case("Meta-Llama-3-8B", 4, 16384, True, "algorithm.kl_coef=0.001"),
    Case("Qwen2-7B-Instruct", 8, 8192, False, "train.shard_size=4"),
    Case("Qwen2-7B-Instruct", 2, 2048, True),
    Case("Qwen2.5-7B-Instruct", 1, 16384, True, "model.lora_rank=32"),
    Case("Qwen2.5-3B-Instruct", 1, 4096, False, "model.lora_rank=16 model.lora_targets=q_proj,v_proj"),
    Case("Qwen2.5-1.5B-Instruct", 2, 8192, False, "algorithm.advantage=gae"),
    Case("Qwen3-0.6B", 1, 16384, False),
    Case("Qwen3-0.6B", 1, 16384, True, "train.keep_layers=14 train.keep_logits=true"),
    Case(
        "Qwen2.5-0.5B-Instruct",
        1,
        2048,
        False,
        "cluster.device=cpu model.dtype=float32 train.keep_logits=true",
    ),
    Case("Qwen2.5-0.5B-Instruct", 1, 8192, True),
    Case("Qwen2.5-0.5B-Instruct", 2, 2048, False, "model.dtype=float16"),
]


def compare(case: Case) -> tuple[int, int]:
    from tests.support.memory_trace import traced_peak

    overrides = (
        f"{COMMON} cluster.workers={case.ranks} train.shard_size={case.ranks} "
        f"train.micro_batch_tokens={case.tokens} train.gradient_checkpointing={case.checkpointing} "
        + case.more
    )
    config, figures = Draft().with_overrides(overrides.split()).config, figures_of(case.model)
    return sum(training_peak(config, read_shape(figures)).values()), traced_peak(config, figures)["Total"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="only the models whose name holds this")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    cases, misses = [case for case in CASES if args.only in case.model], 0
    print("| Model | Ranks | Tokens | Checkpointing | Also | Estimate, GiB | Traced, GiB | Difference |")
    print("|---|--:|--:|---|---|--:|--:|--:|")
    with ProcessPoolExecutor(args.jobs) as pool:
        for case, (estimate, traced) in zip(cases, pool.map(compare, cases), strict=True):
            difference = estimate / traced - 1
            misses += not -0.05 <= difference <= 0.10
            print(
                f"| {case.model} | {case.ranks} | {case.tokens:,} | {'on' if case.checkpointing else 'off'} "
                f"| {case.more} | {estimate / GIB:.1f} | {traced / GIB:.1f} | {difference:+.1%} |",
                flush=True,
            )
    print(f"\n{len(cases) - misses} of {len(cases)} lie between −5% and +10%.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
