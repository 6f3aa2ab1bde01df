"""Answers a verl or TRL key, typed out of habit, from the importers' tables."""

from __future__ import annotations

from rltui_engine.config.importers.tables import Dialect, matches
from rltui_engine.config.importers.trl.rules import GRPO as TRL_GRPO
from rltui_engine.config.importers.verl.generation import GENERATION
from rltui_engine.config.importers.verl.rules import PPO

_DIALECTS = (PPO, GENERATION, TRL_GRPO)


def counterpart(key: str) -> str | None:
    """Our setting for their key."""
    for is_meant in (matches, _is_part_of):
        for dialect in _DIALECTS:
            if rules := [rule for rule in dialect.rules if any(is_meant(key, each) for each in rule.keys)]:
                settings = " and ".join(dict.fromkeys(rule.setting for rule in rules))
                note = f" {rules[0].note}" if rules[0].note else ""
                return f"{key} is {dialect.title}'s name; here it is {settings}.{note} {_advice(dialect)}"
    return None


def _is_part_of(key: str, theirs: str) -> bool:
    """Half remembered, as in actor.optim.lr or train.learning_rate."""
    return "." in key and (theirs.endswith("." + key) or key.endswith("." + theirs))


def without_counterpart(key: str) -> str | None:
    """Why a key of theirs has no setting."""
    for dialect in _DIALECTS:
        start = f"{key} is a {dialect.title} key with no setting here."
        for feature in dialect.features:
            if matches(key, " ".join([*feature.switches, feature.details])):
                return f"{start} rltui does not support {feature.name}. {feature.instead}".strip()
        if why := dialect.why_ignored(key):
            return f"{start} {why}"
    return None


def _advice(dialect: Dialect) -> str:
    return f"`rltui import {dialect.title.lower()}` converts a whole config."
