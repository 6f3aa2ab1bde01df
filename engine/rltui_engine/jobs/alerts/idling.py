"""Alerts on devices that mostly wait, with the split or the staleness that would keep them busy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from rltui_engine.config.schema import Config, ResolvedConfig
from rltui_engine.config.side_model import reward_models_of
from rltui_engine.findings import note
from rltui_engine.jobs.alerts.history import Alert, History
from rltui_engine.planning.sampler_memory import tensor_parallel
from rltui_engine.runs.waits import MOSTLY, Waits

STEPS = 8  # to look at, after a launch's first, in which nothing has been generated ahead
WORTHWHILE = 0.85  # of the time that a step takes now
MOST_STALENESS = 4  # that is suggested


def idle_devices(history: History) -> Iterator[Alert]:
    config, state = history.config, history.state
    # While a reward model scores, its devices are at work but counted as waiting.
    if state.step - state.resumed_from <= STEPS or reward_models_of(config):
        return
    steps = range(state.step - STEPS + 1, state.step + 1)
    if not config.rollout.workers:
        waited, whole = (
            sum(state.metrics.value(name, step) or 0 for step in steps) for name in ("time/wait", "time/step")
        )
        if waited > MOSTLY * whole:
            yield _more_staleness(config, f"The workers waited for rewards for {waited / whole:.0%}")
    elif (waits := Waits.of(state.metrics, steps)) and waits.longest > MOSTLY:
        if waits.idle == "both":
            facts = f"Trainers and samplers both waited for {waits.cause}, for up to {waits.longest:.0%}"
            yield _more_staleness(config, facts)
        else:
            yield from _better_split(config, waits)


def _more_staleness(config: Config, facts: str) -> Alert:
    key, now = "rollout.max_staleness", config.rollout.max_staleness
    message = f"{facts} of the last {STEPS} steps."
    if now >= MOST_STALENESS:
        advice = "Make the slowest rewards, tools or responses quicker, or raise train.prompts_per_step."
        return Alert(note("workers-wait", f"{message} {advice}", "reward.functions"))
    advice = f"A higher {key} lets other groups go ahead of a slow one, and trains on older responses."
    return Alert(note("workers-wait", f"{message} {advice}", key), [f"{key}={min(now + 2, MOST_STALENESS)}"])


def _better_split(config: Config, waits: Waits) -> Iterator[Alert]:
    """Takes each side's work to divide evenly among its workers. Sharing devices is the last choice."""
    workers = config.trainers + config.samplers
    peers = tensor_parallel(cast(ResolvedConfig, config))  # only settings newer than the run are on auto
    training, sampling = waits.train * config.trainers, waits.generate * config.samplers
    seconds = {
        samplers: max(training / (workers - samplers), sampling / samplers)
        for samplers in range(peers, workers, peers)
    }
    best, now = min(seconds, key=seconds.__getitem__), max(waits.train, waits.generate)
    if seconds[best] > WORTHWHILE * now:
        best, seconds[0] = 0, (training + sampling) / workers
    if seconds[best] > WORTHWHILE * now:
        return
    layout = f"{best} of the {workers} workers generating" if best else "every worker doing both"
    message = (
        f"The {waits.idle} waited for the {waits.cause} for {waits.longest:.0%} of the last {STEPS} steps. "
        f"With {layout}, a step may take as little as {seconds[best] / now:.0%} of the time."
    )
    fix = [f"rollout.workers={best}"]
    if (workers - best) % int(config.train.shard_size):
        fix.append("train.shard_size=auto")
    if not best and workers % peers:
        fix.append("rollout.tensor_parallel=auto")
    yield Alert(note("split-uneven", message, "rollout.workers"), fix)
