"""Alerts from the policy's own figures. A loss of 0 is normal in GRPO, so nothing here looks at the loss."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from rltui_engine.algorithms.registry import loss_of, only_distils
from rltui_engine.config.writing import format_override
from rltui_engine.findings import warning
from rltui_engine.jobs.alerts.history import RIGHT_STANDING, Alert, History, mean
from rltui_engine.runs.failure import RunFailure

GAP_LIMITS = {"float32": 0.01, "bfloat16": 0.08, "float16": 0.05}
ENTROPY_STEPS = 3
COLLAPSE_SHARE = 0.1
CLIMB_NATS = 1.0
KL_FLOOR, KL_FACTOR = 1.0, 10.0
SKIPS_TO_STOP = 3
HUGE_REWARD = 1e6


def rollout_gap(history: History) -> Iterator[Alert]:
    config, metric = history.config, "policy/rollout_gap"
    limit = GAP_LIMITS.get(config.model.dtype, GAP_LIMITS["bfloat16"])
    if config.rollout.top_p < 1 or config.rollout.top_k > 0:
        limit += 2 * mean(history.earliest(metric, 1))  # a cut distribution has a gap of its own
    gaps = [gap for _, gap in history.recent(metric, 2)]
    if gaps and (gaps[-1] > 2 * limit or (len(gaps) == 2 and min(gaps) > limit)):
        since = _since(history, metric, lambda gap: gap > limit)
        message = (
            f"The sampler and the trainer disagree since step {since}: their log-probabilities differ by "
            f"{gaps[-1]:.2g}, where under {limit:.2g} is healthy in {config.model.dtype}. The sampler's "
            "weights may be stale, or it computes the model differently: look at rollout.vllm_args and "
            "model.dtype."
        )
        fix = ["rollout.backend=transformers"] if config.rollout.backend == "vllm" else None
        yield Alert(warning("rollout-gap", message, "rollout.backend", "model.dtype"), fix)


def entropy(history: History) -> Iterator[Alert]:
    metric = "policy/entropy"
    lately = history.recent(metric, ENTROPY_STEPS)
    if len(lately) < ENTROPY_STEPS:
        return
    start = mean(point for point in history.earliest(metric, ENTROPY_STEPS) if point[0] < lately[0][0])
    floor, ceiling = COLLAPSE_SHARE * start, max(2 * start, start + CLIMB_NATS)
    change = f"from {start:.2g} to {lately[-1][1]:.2g}"
    # A model that has learnt the task is right to be sure of itself, and a student is as sure as its teacher.
    learnt = history.total.standing(mean(history.recent("reward/mean", ENTROPY_STEPS))) >= RIGHT_STANDING
    learnt |= only_distils(history.config)
    if all(value < floor for _, value in lately) and not learnt:
        since = _since(history, metric, lambda value: value < floor)
        message = (
            f"Entropy collapsed {change} and has been low since step {since}: the model has stopped "
            f"exploring, with more to learn. {history.last_good_checkpoint(since - 1)} "
            "Lower train.lr, or raise algorithm.clip_high or algorithm.entropy_coef."
        )
        yield Alert(
            warning("entropy-collapsed", message, "train.lr", "algorithm.entropy_coef"), _gentler(history)
        )
    elif all(value > ceiling for _, value in lately):
        since = _since(history, metric, lambda value: value > ceiling)
        bonus = history.config.algorithm.entropy_coef > 0
        key = "algorithm.entropy_coef" if bonus else "train.lr"
        message = (
            f"Entropy climbed {change} and has been high since step {since}: the responses are turning to "
            f"noise. {history.last_good_checkpoint(since - 1)} Lower {key}."
        )
        yield Alert(warning("entropy-climbing", message, key), [f"{key}=0"] if bonus else _gentler(history))


def kl_jump(history: History) -> Iterator[Alert]:
    points = history.recent("policy/ref_kl", 6)
    if len(points) < 2:
        return
    (step, now), before = points[-1], max(abs(value) for _, value in points[:-1])
    if now > max(KL_FLOOR, KL_FACTOR * before):
        message = (
            f"KL to the starting model jumped from {before:.2g} to {now:.2g} at step {step}: an update went "
            f"too far. {history.last_good_checkpoint(step - 1)} Lower train.lr, or raise algorithm.kl_coef."
        )
        yield Alert(warning("kl-jump", message, "train.lr", "algorithm.kl_coef"), _gentler(history))


def skipped_updates(history: History) -> Iterator[Alert]:
    """Raises RunFailure when they repeat. A float16 overflow that a lower scale cures is never a skip."""
    step = history.state.step
    if not history.state.metrics.latest("policy/skipped"):
        return
    # Skips before a resume don't count: its overrides deserve a fresh chance.
    since = max(_since(history, "policy/skipped", bool), history.state.resumed_from + 1)
    cause, key, fix = _cause_of_overflow(history, since)
    rest = f"{history.last_good_checkpoint(since)} {cause}"
    if step - since + 1 >= SKIPS_TO_STOP:
        message = f"The gradient was not finite in the train phase of every step from {since} to {step}."
        raise RunFailure("non-finite-updates", f"{message} Those updates were skipped. {rest}", fix)
    message = f"An update was skipped in step {since}, as its gradient was not finite. {rest}"
    ending = f"The run stops after {SKIPS_TO_STOP} such steps in a row."
    yield Alert(warning("updates-skipped", f"{message} {ending}", key), fix)


def _cause_of_overflow(history: History, since: int) -> tuple[str, str, list[str] | None]:
    config, largest = history.config, max(-history.total.low, history.total.high)
    if largest > HUGE_REWARD and abs(mean(history.earliest("reward/mean", 1))) < HUGE_REWARD:
        # Scaling down to suit an outlier would drown the ordinary rewards.
        return f"A reward leapt to {largest:.2g}: bound what its function returns.", "reward.functions", None
    if largest > HUGE_REWARD:
        scale = 10.0 ** -math.ceil(math.log10(largest))
        weights = [entry.weight for entry in config.reward.entries]
        advice = f"Rewards as large as {largest:.2g} overflow: scale them down."
        if any(isinstance(item, dict) and "weight" in item for item in config.reward.functions):
            return advice, "reward.functions", None
        fix = [format_override("reward.weights", [float(f"{weight * scale:.6g}") for weight in weights])]
        return advice, "reward.weights", fix
    if loss_of(config.algorithm).is_users:
        return "Look for a root, a logarithm or a division of 0 in your loss.", "algorithm.loss", None
    if config.model.dtype == "float16" or (since == 1 and config.model.dtype != "float32"):
        return (
            f"Most likely this model overflows in {config.model.dtype}.",
            "model.dtype",
            ["model.dtype=float32"],
        )
    if since == 1:
        return "No update has been made yet, so look at the model's own weights.", "model.name", None
    return "Most likely train.lr is too high.", "train.lr", _gentler(history)


def _since(history: History, metric: str, holds: Callable[[float], bool]) -> int:
    """The first step of the newest unbroken stretch in which the metric was so."""
    series = history.state.metrics[metric]
    index = len(series) - 1
    while index > 0 and holds(series.values[index - 1]):
        index -= 1
    return series.steps[index]


def _gentler(history: History) -> list[str]:
    return [format_override("train.lr", float(f"{history.config.train.lr / 4:.2g}"))]
