"""Tries the tools and the environment before a run, in the same processes as the run. It calls no tool."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from rltui_engine.config.schema import Config, Purpose
from rltui_engine.data.dataset import prompt_at
from rltui_engine.data.probe import splits_for
from rltui_engine.environments.pool import EnvironmentPool
from rltui_engine.environments.session import EpisodeFailed
from rltui_engine.environments.toolbox import Toolbox, examine
from rltui_engine.findings import Finding, Refusal, error, has_errors, warning
from rltui_engine.rewards.arguments import readable_sources
from rltui_engine.rewards.attempts import WRONG
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.rewards.protocol import ENVIRONMENT_REWARD
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Episode, Prompt, Sample

DEPENDS_ON = (
    "environment.tools",
    "environment.factory",
    "environment.args",
    "environment.timeout_seconds",
    "reward.weights",
)
_KEY = "environment.factory"


class Tried(NamedTuple):
    toolbox: Toolbox
    opening: str  # what reset() added to the first row's prompt
    findings: list[Finding]


def try_environment(config: Config, purpose: Purpose, reset: bool = True) -> Tried:
    """Never raises. Faults of the data and of the rewards' own loading are left to their probes."""
    toolbox, findings = examine(config)
    if not config.environment.factory or has_errors(findings):
        return Tried(toolbox, "", findings)
    findings += _of_rewards(config, purpose, toolbox)
    sources = (source for split in splits_for(purpose) for source in readable_sources(config, split))
    if not reset or (source := next(sources, None)) is None:
        return Tried(toolbox, "", findings)
    opening = ""
    with suppress(Refusal, RunFailure), RewardPool(config) as rewards, ThreadPoolExecutor(1) as thread:
        playing = _reset(config, toolbox, rewards, prompt_at(source, 0, None), findings)
        opening = thread.submit(asyncio.run, playing).result()  # the caller's thread may have a loop running
    return Tried(toolbox, opening, findings)


def _of_rewards(config: Config, purpose: Purpose, toolbox: Toolbox) -> Iterator[Finding]:
    entries = config.reward.entries
    if toolbox.has_reward and any(entry.name == ENVIRONMENT_REWARD for entry in entries):
        message = f"get_reward() is charted as {ENVIRONMENT_REWARD!r}, so give that reward another name."
        yield error("reward-name-taken", message, "reward.functions")
    if purpose == "train" and not (
        toolbox.has_reward or config.algorithm.teacher or any(e.weight for e in entries)
    ):
        message = (
            "Nothing would score the episodes. Give the environment a method get_reward(), or "
            "reward.functions a function with a weight."
        )
        yield error("setting-missing", message, "reward.functions", _KEY)


async def _reset(
    config: Config, toolbox: Toolbox, rewards: RewardPool, prompt: Prompt, findings: list[Finding]
) -> str:
    with EnvironmentPool(config, toolbox, rewards) as environments:
        async with environments.session(prompt) as session:
            try:
                opening = await session.reset()
            except EpisodeFailed as failure:
                findings.append(error("environment-fails", f"For {prompt.place}, {failure}.", _KEY))
                return ""
            results = await session.results(Episode(Sample([], [0]), WRONG[0], opening=opening), 0)
    for name, result in results.items():
        if result.failure:
            subject = "get_reward()" if name == ENVIRONMENT_REWARD else f"the reward {name}"
            message = (
                f"For an episode of {prompt.place} with no call in it, {subject} {result.failure.summary}. "
                "Such episodes would be left out: score them 0 instead."
            )
            findings.append(warning("reward-fails", message, "reward.functions", _KEY))
    return opening
