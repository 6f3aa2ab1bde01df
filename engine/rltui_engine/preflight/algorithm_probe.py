"""The check's probe of a user's advantage and loss."""

from __future__ import annotations

from contextlib import suppress

from rltui_engine.algorithms.registry import AlgorithmFacts, users_functions
from rltui_engine.config.schema import Config
from rltui_engine.data.dataset import prompt_at
from rltui_engine.findings import Finding, Refusal
from rltui_engine.rewards.arguments import readable_sources
from rltui_engine.rewards.protocol import ENVIRONMENT_REWARD

DEPENDS_ON = ("algorithm.advantage", "algorithm.loss", "algorithm.args")


def probe_algorithm(config: Config, has_rows: bool) -> tuple[AlgorithmFacts, list[Finding]]:
    """`has_rows` says that the training data has been read, so that a row of it is quick to get."""
    if not users_functions(config.algorithm):
        return AlgorithmFacts(), []
    from rltui_engine.user_algorithms.trial import try_algorithm  # it needs numpy

    prompts = []
    for source in readable_sources(config, "train") if has_rows else ():
        with suppress(Refusal, IndexError):  # the data's own probe reports these
            prompts += [prompt_at(source, part.start, None) for part in source.parts]
    return try_algorithm(config, prompts, part_names(config))


def part_names(config: Config) -> list[str]:
    """The scores that a user's advantage may look for in `parts`."""
    names = [entry.name for entry in config.reward.entries]
    return [*names, ENVIRONMENT_REWARD] if config.environment.factory else names
