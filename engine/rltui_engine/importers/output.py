"""A conversion as a short YAML file."""

from __future__ import annotations

import os
import textwrap
from pathlib import Path
from typing import Any

from rltui_engine.config.schema import SETTINGS, Config
from rltui_engine.config.writing import differences, to_yaml
from rltui_engine.importers.conversion import Conversion

MAX_LISTED = 40


def to_text(conversion: Conversion, folder: Path | None = None) -> str:
    """Writes the settings that differ from the defaults as YAML. Paths inside `folder` become relative."""
    values = differences(Config().replace(conversion.values), Config())
    values = {key: _shortened(key, value, folder) for key, value in values.items()}
    if values.get("rollout.top_k") == -1:  # off, like the default
        del values["rollout.top_k"]
    left = [key if key.isprintable() else ascii(key) for key in conversion.unsupported]
    more = [f"and {len(left) - MAX_LISTED} more"] if len(left) > MAX_LISTED else []
    heading = f"Imported from {conversion.title}."
    heading += f" Not carried over: {', '.join(left[:MAX_LISTED] + more)}." if left else ""
    comment = textwrap.wrap(heading, 98, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in comment) + to_yaml(values)


def _shortened(key: str, value: Any, folder: Path | None) -> Any:
    if isinstance(value, list):
        return [_shortened(key, item, folder) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    inside = os.path.join(folder, "") if folder else None
    if SETTINGS[key].path and inside and isinstance(value, str) and value.startswith(inside):
        return "./" + value.removeprefix(inside)
    return value
