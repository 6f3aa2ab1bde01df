"""Where a CPU step of speed.py's shape spends its time, and what train.compile makes of it.

    python -m benchmarks.step_profile [--tokens N] [--compile]

One real worker runs in this process, on random prompts. Every response has N tokens.
"""

import argparse
import os
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.gpu.bench import Bench, random_tokens
from benchmarks.race.runners import MODEL
from rltui_engine.samples import Request, Sampling

ROUNDS = 5


def measure(bench: Bench, tokens: int, compiles: bool) -> None:
    import torch

    from benchmarks.gpu.profile import print_profile
    from rltui_engine.compute.kernels.library import ARGUMENTS, library

    sizes = {"rollout.max_response_tokens": tokens, "data.max_prompt_tokens": 192, "rollout.group_size": 8}
    model = {"model.name": MODEL, "train.compile": compiles}
    workers = bench.load(bench.plan(sizes | model | {"train.prompts_per_step": 4}).config)
    rng = random.Random(0)
    prompts = [(random_tokens(rng, 90), range(8 * n, 8 * n + 8)) for n in range(4)]
    sampling = Sampling(tokens, 1.0, ignore_eos=True)
    groups = workers.generate(prompts, sampling)

    def train(stance: str = "default") -> float:
        start = time.perf_counter()
        with torch.compiler.set_stance(stance):
            workers.learn(groups, [[rng.random() for _ in group] for group in groups])
        return time.perf_counter() - start

    train("force_eager")  # the first update also asks the system for its memory
    if compiles:
        first, rounds = train(), [(train(), train("force_eager")) for _ in range(ROUNDS)]
        ratios = [compiled / plain for compiled, plain in rounds]
        print(f"Compiling took {first - median(compiled for compiled, _ in rounds):.0f} s")
        print(
            f"An update then takes {median(ratios):.2f} of the time, {min(ratios):.2f} to {max(ratios):.2f}"
        )
        return

    def step() -> None:
        # Not through `workers`, which decodes from a thread that the profiler doesn't follow.
        bench.call("sync")
        requests = [Request(ids, seed, sampling) for ids, seeds in prompts for seed in seeds]
        bench.call("decode", dict(enumerate(requests)), tokens)
        train()

    if kernels := library():  # which the profiler would count as Python
        for name in ARGUMENTS:
            setattr(kernels, name, torch.profiler.record_function(f"C: {name}")(getattr(kernels, name)))
    print_profile(f"A step with responses of {tokens} tokens", step, on_cpu=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--compile", action="store_true", help="time updates with and without it, in turn")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(RLTUI_HOME=f"{scratch}/home", TORCHINDUCTOR_CACHE_DIR=f"{scratch}/compiled")
        with Bench(Path(scratch), on_cpu=True) as bench:
            measure(bench, args.tokens, args.compile)


if __name__ == "__main__":
    main()
