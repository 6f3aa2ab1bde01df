"""Writes settings as YAML or as overrides that read back as the same values."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from rltui_engine.config.schema import RIVALS, SETTINGS, Config
from rltui_engine.config.yaml_nodes import plain_scalar


def format_value(value: Any) -> str:
    """As it would be typed after `KEY=`."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(re.fullmatch(r"[\w/.]([\w/.:+-]*\w)?", str(item)) for item in value):
        return "[" + ",".join(map(format_value, value)) + "]"
    if isinstance(value, float):
        return re.sub(r"e(-?)\+?0*(?=\d)", r"e\1", repr(value)).removesuffix(".0")
    if isinstance(value, list | dict):
        return _dump(value, default_flow_style=True).strip()
    return json.dumps(value)


def format_override(key: str, value: Any) -> str:
    """Not yet quoted for a shell: use `shlex.join`."""
    return f"{key}={format_value(value)}"


def differences(config: Config, base: Config) -> dict[str, Any]:
    """The values that turn `base` into `config`."""
    changed = {key: value for key, value in config.flat().items() if value != base.get(key)}
    for key, rival in RIVALS.items():
        if changed.get(key) is not None:
            changed.pop(rival, None)
    return changed


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as sections, in the schema's order."""
    tree: dict[str, Any] = {}
    for key in (key for key in SETTINGS if key in values):
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = values[key]
    return tree


def to_yaml(values: Mapping[str, Any], extends: str | None = None) -> str:
    return _dump(({"extends": extends} if extends else {}) | nest(values))


def _dump(value: Any, **style: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30, **style)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    needs_quotes = not text.isprintable() or plain_scalar(text) != text
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"' if needs_quotes else None)


def _represent_list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    return dumper.represent_sequence(
        "tag:yaml.org,2002:seq", items, flow_style=dumper.default_flow_style or len(str(items)) < 80
    )


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(list, _represent_list)
