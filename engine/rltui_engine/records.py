"""Typed records as JSON and back, for what rltui stores, prints with `--json` and sends over SSH.

msgspec knows the types. Python's `json` makes and reads the text, as it alone takes the lone surrogates
that a file's name or a model's output may hold.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any

import msgspec


def to_json(record: Any) -> Any:
    """Plain JSON values. numpy's become Python's, and a number that is not finite becomes None."""
    return _finite(msgspec.to_builtins(record, enc_hook=_plain, str_keys=True))


def from_json(value: Any, kind: Any) -> Any:
    """Raises ValueError unless the plain JSON value is of that type. Unknown fields are skipped."""
    return msgspec.convert(value, kind, str_keys=True)


def encode(record: Any, indent: int | None = None) -> str:
    return json.dumps(to_json(record), indent=indent)


def decode(text: bytes | str, kind: Any) -> Any:
    return from_json(json.loads(text), kind)


def decode_lines(data: bytes, kind: Any) -> list[Any]:
    """The records on the lines of `data`. A line that holds anything else is skipped."""
    try:
        return msgspec.json.Decoder(kind).decode_lines(data)  # many times faster, when every line is sound
    except (ValueError, RecursionError):
        return list(_sound_lines(data, kind))


def _sound_lines(data: bytes, kind: Any) -> Iterator[Any]:
    for line in data.split(b"\n"):
        try:
            yield decode(line, kind)
        except (ValueError, RecursionError):
            continue


def _plain(value: Any) -> Any:
    if isinstance(value, float):  # a subclass, which msgspec leaves to this hook
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
