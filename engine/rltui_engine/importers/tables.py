"""The kinds of table that describe another trainer. Lists of keys are texts, split at white space."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from rltui_engine.config.schema import Purpose
from rltui_engine.importers.value import Value

WORKERS = "--workers"  # rltui import's own flag, which rules read like any key
MAX_KEY_LENGTH = 300  # beyond any real key; matching a huge one would be slow


@dataclass(frozen=True)
class Rule:
    """How one of our settings follows from the trainer's keys.

    `convert` gets a Value for each of `sources`, then for each of `context`, and returns None to leave
    the setting alone. A source may be `new|old`, for a key that was renamed, or `section.*`.
    """

    setting: str
    sources: str
    convert: Callable[..., Any] = Value.get
    note: str = ""  # units and differences, for the manual
    context: str = ""  # keys that matter here but are documented with another setting
    idle: str = "It has no effect beside the other keys."  # why a source that went unused is ignored

    @property
    def keys(self) -> list[str]:
        return [key for key in self.sources.replace("|", " ").split() if key != WORKERS]


@dataclass(frozen=True)
class SameAs:
    """Stands for another key's value, among a switch's harmless ones."""

    key: str


@dataclass(frozen=True)
class Feature:
    """Something that rltui lacks.

    A switch is harmless while it is null, empty, or one of the values listed for it, and the details
    are harmless while every switch is. With no switches, the details are always unsupported.
    """

    name: str
    switches: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    details: str = ""
    instead: str = ""

    @property
    def why(self) -> str:
        return f"rltui does not support {self.name}. {self.instead}".strip()


@dataclass(frozen=True)
class Dormant:
    """Keys that the trainer itself reads only while `switch` has one of the values in `active`."""

    keys: str
    switch: str
    active: tuple[Any, ...]
    why: str


@dataclass(frozen=True)
class Dialect:
    """All the tables for one program of a trainer."""

    title: str
    rules: tuple[Rule, ...]
    defaults: Mapping[str, Any]  # the trainer's own, where they affect training
    features: tuple[Feature, ...]
    ignored: Mapping[str, str]  # the reason, and the keys that it is for
    dormant: tuple[Dormant, ...] = ()
    purpose: Purpose = "train"
    former: Mapping[str, str] = field(default_factory=dict)  # the defaults of older versions, in words

    def why_ignored(self, key: str) -> str | None:
        return next((why for why, patterns in self.ignored.items() if matches(key, patterns)), None)


def matches(key: str, patterns: str) -> bool:
    """Whether the key fits a pattern. `*` is any text, and `section.*` also fits the section itself."""
    return bool(patterns) and len(key) <= MAX_KEY_LENGTH and _compiled(patterns).fullmatch(key) is not None


@cache
def _compiled(patterns: str) -> re.Pattern[str]:
    each = (re.escape(pattern) for pattern in patterns.split())
    sections = (re.sub(r"\\\.\\\*$", r"(?:\\..*)?", pattern) for pattern in each)
    return re.compile("|".join(sections).replace(r"\*", ".*"), re.DOTALL)


def under(prefix: str, names: str) -> str:
    return " ".join(f"{prefix}.{name}" for name in names.split())


def joined(*lists: str) -> str:
    return " ".join(lists)
