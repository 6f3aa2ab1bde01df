"""Three of a trial's steps in each precision and offload mode, with torch's memory against the plan."""

import random
import time
from typing import Any

from benchmarks.gpu.bench import Bench, figure, random_tokens
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.jobs.trial_steps import TrialSteps
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.samples import Prompt

PHASES = ("sync", "generate", "train")
# The plan's parts that torch's allocator doesn't count.
UNCOUNTED = ("overhead", "other_processes")


def measure(bench: Bench) -> list[str]:
    cases = {
        f"{dtype}, {offload}": {"model.dtype": dtype, "train.offload": offload}
        for dtype in bench.dtypes
        for offload in ("none", "between_phases", "always")
    }
    if not bench.on_cpu:
        cases |= {
            "no checkpointing": {"train.gradient_checkpointing": False, "train.micro_batch_tokens": 4096},
            "LoRA and KL": {"model.lora_rank": 32, "algorithm.kl_coef": 0.01},
            "PPO and KL": {"algorithm.advantage": "gae", "algorithm.kl_coef": 0.01},
        }
    print("\nThree steps. Memory is measured / planned, in GiB; seconds are for the last step")
    print(f"{'':26}" + "".join(f"{phase:>22}" for phase in PHASES) + f"{'rollout gap':>13}")
    return [problem for name, settings in cases.items() for problem in run_case(bench, name, settings)]


def run_case(bench: Bench, name: str, settings: dict[str, Any]) -> list[str]:
    prompts, prompt_tokens, response_tokens = (1, 4, 2) if bench.on_cpu else (32, 256, 96)
    sizes = {
        "train.prompts_per_step": prompts,
        "data.max_prompt_tokens": prompt_tokens,
        "rollout.max_response_tokens": response_tokens,
        "train.micro_batch_tokens": 16384,
        "train.gradient_checkpointing": True,
        "train.offload": "none",
        "train.lr": 1e-5,
    }
    report = bench.plan(sizes | settings)
    config, rng = report.config, random.Random(0)
    workers, peaks, seconds, problems = bench.load(config), {}, {}, []
    episodes = EpisodeRunner(workers.rollouts, load_tokenizer(config.model), config.seed)
    steps = TrialSteps(workers.trainer, episodes, bench.progress)

    def timed(phase: str, action: Any, *args: Any) -> Any:
        bench.take_peak()
        start = time.perf_counter()
        result = action(*args)
        peak = bench.take_peak()
        peaks[phase], seconds[phase] = peak and max(peak, peaks.get(phase, 0)), time.perf_counter() - start
        return result

    for step in (1, 2, 3):
        batch = [Prompt(random_tokens(rng, prompt_tokens), "") for _ in range(prompts)]
        timed("sync", steps.sync)
        metrics = timed("train", steps.train, timed("generate", steps.generate, batch, response_tokens))
        if not (metrics["policy/grad_norm"] > 0 and metrics["policy/rollout_gap"] <= config.rollout.max_gap):
            problems.append(f"{name}, step {step}: {metrics}")

    cells = []
    for phase in PHASES:
        planned = sum(size for part, size in report.memory.phases[phase].items() if part not in UNCOUNTED)
        cells.append(f"{figure(peaks[phase])} / {planned:.1f}, {seconds[phase]:.2f} s")
    print(f"{name:26}" + "".join(f"{cell:>22}" for cell in cells) + f"{metrics['policy/rollout_gap']:13.4f}")
    return problems
