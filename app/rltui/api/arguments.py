"""Turns Python's values into what the commands take: a draft, overrides and a host."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from omegaconf.errors import OmegaConfBaseException

from rltui.hosts.base import Host
from rltui.hosts.connect import open_host
from rltui_engine.config.loading import Draft, load_config
from rltui_engine.config.schema import SECTIONS, SETTINGS
from rltui_engine.config.writing import format_override
from rltui_engine.findings import refuse

Settings = Mapping[Any, Any]  # by dotted key, or nested in sections. OmegaConf's DictConfig is one
ConfigSource = str | os.PathLike[str] | Settings
Overrides = Settings | str | Iterable[Settings | str] | None


@cache
def host_named(name: str | None) -> Host:
    """One connection to a host serves every call, so that ssh asks for a password only once."""
    return open_host(name)


def draft_of(config: ConfigSource, overrides: Overrides) -> Draft:
    if not isinstance(config, Mapping):
        return load_config(os.fspath(config), as_typed(overrides))
    own = dict(_flattened(config))
    base = own.pop("extends", None)
    return (load_config(str(base)) if base else Draft()).with_overrides(as_typed([own, *as_typed(overrides)]))


def as_typed(overrides: Overrides) -> list[str]:
    """As KEY=VALUE, so that a value is read and refused exactly as on the command line."""
    if isinstance(overrides, str):
        return [overrides]
    if isinstance(overrides, Mapping):
        return [_override(key, value) for key, value in _flattened(overrides)]
    return [override for layer in overrides or () for override in as_typed(layer)]


def _override(key: str, value: Any) -> str:
    if key not in SETTINGS:  # an entry of a mapping has no declared type, so its text must say which it is
        return f"{key}={json.dumps(value, ensure_ascii=False)}"
    return format_override(key, "" if value is None else value)


def _flattened(settings: Settings) -> Iterator[tuple[str, Any]]:
    try:
        plain = _plain(settings, "")
    except OmegaConfBaseException as problem:
        raise refuse("bad-value", f"{str(problem).splitlines()[0]}.", str(problem.full_key)) from None
    for key, value in plain.items():
        if key in SECTIONS and isinstance(value, dict | None):
            yield from ((f"{key}.{name}", each) for name, each in (value or {}).items())
        else:
            yield key, value


def _plain(value: Any, key: str) -> Any:
    """What JSON can hold, from paths, tuples, and the types of numpy and OmegaConf."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(name): _plain(value[name], f"{key}.{name}".lstrip(".")) for name in value}
    if isinstance(value, Sequence):
        return [_plain(each, key) for each in value]
    way_out = "Give text, numbers, lists or mappings."
    if callable(value):
        way_out = "A run has processes of its own, so put the code in a file, and give file.py:function."
    raise refuse("bad-value", f"{key} can't be a Python {type(value).__name__}. {way_out}", key)
