"""Answers a verl or TRL key, typed out of habit, from the importers' tables."""

from __future__ import annotations

import difflib

from rltui_engine.config.schema import SECTIONS, SETTINGS
from rltui_engine.config.unknown_keys import nearest_key
from rltui_engine.importers.tables import matches
from rltui_engine.importers.trl.rules import GRPO as TRL_GRPO
from rltui_engine.importers.verl.generation import GENERATION
from rltui_engine.importers.verl.rules import PPO

_DIALECTS = (PPO, GENERATION, TRL_GRPO)


def explain_foreign(key: str) -> str | None:
    """What to say about a key that is no setting, if it is another trainer's and not a slip for ours."""
    nearest = nearest_key(key) if key.count(".") < 2 else None
    if key in SECTIONS or (nearest and nearest.split(".")[-1] == key.split(".")[-1]):
        return None  # ours, in the wrong section
    # The tables' wildcards would also catch slips such as rollout.temprature.
    is_slip = nearest and difflib.SequenceMatcher(None, key[:200], nearest).ratio() > 0.8
    return _counterpart(key) or (None if is_slip else _without_counterpart(key))


def _counterpart(key: str) -> str | None:
    """Our setting for their key."""
    for is_meant in (matches, _is_part_of):
        for dialect in _DIALECTS:
            if rules := [rule for rule in dialect.rules if any(is_meant(key, each) for each in rule.keys)]:
                settings = " and ".join(dict.fromkeys(rule.setting for rule in rules))
                note = rules[0].note or SETTINGS[rules[0].setting].help
                advice = f"`rltui import {dialect.title.lower()}` converts a whole config."
                return f"{key} is {dialect.title}'s name; here it is {settings}. {note} {advice}"
    return None


def _is_part_of(key: str, theirs: str) -> bool:
    """Whether the key is theirs, half remembered, as in actor.optim.lr or train.learning_rate."""
    return "." in key and (theirs.endswith("." + key) or key.endswith("." + theirs))


def _without_counterpart(key: str) -> str | None:
    """Why a key of theirs has no setting."""
    for dialect in _DIALECTS:
        start = f"{key} is a {dialect.title} key with no setting here."
        for feature in dialect.features:
            if matches(key, " ".join([*feature.switches, feature.details])):
                return f"{start} {feature.why}"
        if why := dialect.why_ignored(key):
            return f"{start} {why}"
    return None
