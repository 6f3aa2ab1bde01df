"""Small JSON files that the app can do without: the theme, and what each host last listed."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from pathlib import Path
from typing import Any

VERSION = 1


def read_stored(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return stored if isinstance(stored, dict) and stored.get("version") == VERSION else {}


def store(path: Path, **fields: Any) -> None:
    partial = path.with_name(f".{os.getpid()}-{threading.get_ident()}.partial")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps({**read_stored(path), **fields, "version": VERSION}))
        partial.replace(path)
