"""Compares the sampler with the trainer before anything is learned from its samples."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.findings import warning
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.machine.units import ceil_div
from rltui_engine.runs.advice import other_sampler
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.progress import RunProgress
from rltui_engine.samples import Prompt, Sampling, episodes_of
from rltui_engine.workers.handles import TrainerHandle

PROBE_PROMPTS, PROBE_RESPONSES, PROBE_TOKENS = 4, 16, 32
CODE = "sampler-disagrees"

log = logging.getLogger(__name__)


def check_agreement(
    trainer: TrainerHandle, runner: EpisodeRunner, prompts: Sequence[Prompt], progress: RunProgress
) -> float:
    """The rollout gap of a short probe on the first few `prompts`. Beyond rollout.max_gap, the run fails.

    It syncs the weights itself, and leaves the devices to the trainer.
    """
    config = trainer.config
    gap, limit = _probe(trainer, runner, prompts[:PROBE_PROMPTS], progress), config.rollout.max_gap
    log.info("The rollout gap of the probe is %.2g, and rollout.max_gap is %g", gap, limit)
    if gap <= limit:
        return gap
    found = (
        f"The {config.rollout.backend} sampler and the trainer disagree: with the same weights, their "
        f"log-probabilities differ by {gap:.2g} on average, and rollout.max_gap is {limit:g}."
    )
    if (argument := _quantised_by(config)) and np.isfinite(gap):
        message = f"{found} The run goes on, since {argument} in rollout.vllm_args quantises the sampler."
        progress.alert(warning(CODE, message, "rollout.vllm_args", "rollout.max_gap"))
        return gap
    cause, fix = _cause(config)
    raise RunFailure(CODE, f"{found} {cause} To train all the same, raise rollout.max_gap.", fix)


def _probe(
    trainer: TrainerHandle, runner: EpisodeRunner, prompts: Sequence[Prompt], progress: RunProgress
) -> float:
    config = trainer.config
    progress.begin_phase("sync", progress.step)
    runner.rollouts.update_weights(progress.step)
    # Without top-k and top-p, which have a gap of their own. Every worker's sampler gets a response.
    sampling = Sampling(min(PROBE_TOKENS, config.rollout.max_response_tokens), config.rollout.temperature)
    size = ceil_div(max(PROBE_RESPONSES, config.cluster.workers), len(prompts))
    runner = replace(runner, environment=None)  # so that it calls no tool
    episodes = episodes_of(runner.run(dict(enumerate(prompts)), "probe", size, sampling))
    trainer.annotate(episodes, ["old_logprobs"])
    differences = [np.subtract(np.asarray(each.old_logprobs), each.sample.logprobs) for each in episodes]
    return float(np.abs(np.concatenate(differences)).mean())


def _quantised_by(config: ResolvedConfig) -> str | None:
    given = config.rollout.vllm_args if config.rollout.backend == "vllm" else {}
    if given.get("kv_cache_dtype", "auto") not in ("auto", config.model.dtype):
        return "kv_cache_dtype"
    return next((name for name, value in given.items() if value and "quantization" in f"{name}{value}"), None)


def _cause(config: ResolvedConfig) -> tuple[str, list[str] | None]:
    if config.rollout.backend == "vllm":
        arguments = ", perhaps because of rollout.vllm_args" if config.rollout.vllm_args else ""
        cause = f"vLLM computes this model differently{arguments}. Sample with transformers instead."
        return cause, other_sampler(config)
    if config.model.dtype != "float32":
        return f"This model loses too much to rounding in {config.model.dtype}.", ["model.dtype=float32"]
    return "This model computes something else with its cache than without, or overflows.", None
