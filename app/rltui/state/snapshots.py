"""Runs as values to draw, and what sets several of them apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from rltui.hosts.manifest import BUNDLE_NAME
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
    differing = {}
    for key in SETTINGS:
        values = {index: _as_given(run.config, key) for index, run in enumerate(runs) if run.config}
        if key != "description" and len(set(map(format_value, values.values()))) > 1:
            differing[key] = [
                format_value(masked(values[index], key)) if index in values else NOTHING
                for index in range(len(runs))
            ]
    return differing


def _as_given(config: Config, key: str) -> Any:
    """With the user's own path for each file that was sent to a host."""
    setting, value = SETTINGS[key], config.get(key)

    def original(item: Any) -> Any:
        bundle = BUNDLE_NAME.search(text := setting.main_of(item))
        return setting.with_main(item, text[bundle.end() :]) if bundle else item

    if not (setting.path and value):
        return value
    return list(map(original, value)) if setting.is_list else original(value)
