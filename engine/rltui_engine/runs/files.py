"""Writing files so that a crash leaves the old content or the new, and reading JSON lines."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

_DECODER = msgspec.json.Decoder(dict)


def replace_file(path: Path, text: str, *, durable: bool = True) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        pass  # some network file systems can't sync a folder
    finally:
        os.close(descriptor)


def jsonable(value: Any) -> Any:
    """Plain JSON values: a non-finite number is None, and numpy's values become Python's."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return jsonable(value.tolist()) if hasattr(value, "tolist") else str(value)


def parse_lines(data: bytes) -> list[dict[str, Any]]:
    """The objects on the lines of `data`; a line that holds anything else is skipped."""
    try:
        return _DECODER.decode_lines(data)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return [parsed for line in data.split(b"\n") if (parsed := _parse_line(line)) is not None]


def _parse_line(line: bytes) -> dict[str, Any] | None:
    # Python's parser also takes lone surrogates, which a data set's text may hold.
    try:
        parsed = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None
