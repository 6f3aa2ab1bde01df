"""Small results that are slow to work out. A cache that can't be used only costs time."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from rltui_engine.files import replacing
from rltui_engine.home import cache_folder

_VERSION = 1
_KEPT = 200  # entries


def _path(key: str) -> Path:
    return cache_folder() / "data" / hashlib.sha256(ascii((_VERSION, key)).encode()).hexdigest()[:32]


def recall(key: str) -> bytes | None:
    with suppress(OSError):
        os.utime(_path(key))
        return _path(key).read_bytes()
    return None


def remember(key: str, content: bytes) -> None:
    path = _path(key)
    with suppress(OSError):
        with replacing(path, durable=False) as draft:
            draft.write_bytes(content)
        for unused in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
            unused.unlink()
