"""Small JSON files that the app can do without: the theme, and what is remembered of each host."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

from rltui_engine.files import replace_file

VERSION = 1


def read_stored(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return stored if isinstance(stored, dict) and stored.get("version", 1) == VERSION else {}


def store(path: Path, **fields: Any) -> None:
    with contextlib.suppress(OSError):
        replace_file(path, json.dumps({**read_stored(path), **fields, "version": VERSION}), durable=False)
