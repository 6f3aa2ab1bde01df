"""What sets several runs apart."""

from __future__ import annotations

from collections.abc import Sequence

from rltui.hosts.base import LOCAL
from rltui.state.watching import Watch
from rltui.text import NOTHING
from rltui_engine.config.schema import SETTINGS
from rltui_engine.config.writing import format_value


def label_of(watch: Watch) -> str:
    return watch.run if watch.host.name == LOCAL else f"{watch.host.name}:{watch.run}"


def differing_settings(watches: Sequence[Watch]) -> dict[str, list[str]]:
    """Each run's value, as it really ran, of the settings that aren't the same in all."""
    configs = [watch.details.config for watch in watches]
    differing = {}
    for key in SETTINGS:
        values = [format_value(config.get(key)) if config else NOTHING for config in configs]
        if key != "description" and len({v for v, config in zip(values, configs, strict=True) if config}) > 1:
            differing[key] = values
    return differing
