"""Runs as values to draw, and what sets several of them apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rltui.text import NOTHING
from rltui_engine.config.schema import SETTINGS, Config
from rltui_engine.config.secrets import masked
from rltui_engine.config.writing import format_value
from rltui_engine.runs.state import RunState

Trouble = Literal["login needed", "reconnecting", "unreadable"]


class Snapshot(NamedTuple):
    """What a `Watch` knows of its run, without the means to ask for more."""

    name: str
    address: str  # with its host, unless that is this machine
    state: RunState
    config: Config | None
    trouble: Trouble | None
    reading: int | None  # the step reached, until all is read
    awaited: str | None
    is_live: bool


def differing_settings(runs: Sequence[Snapshot]) -> dict[str, list[str]]:
    """Each run's value, as it really ran, of the settings that aren't the same in all."""
    configs = [run.config for run in runs]
    differing = {}
    for key in SETTINGS:
        if key != "description" and len({format_value(config.get(key)) for config in configs if config}) > 1:
            differing[key] = [
                format_value(masked(each.get(key), key)) if each else NOTHING for each in configs
            ]
    return differing
