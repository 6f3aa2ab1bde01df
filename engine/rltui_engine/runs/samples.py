"""Reads the groups of one step back from their file."""

from __future__ import annotations

from typing import Any

from rltui_engine.runs.files import parse_lines
from rltui_engine.runs.source import RunSource

_FIRST_READ = 1 << 17
_LARGEST_READ = 1 << 22


def read_samples(host: RunSource, run: str, path: str, limit: int | None = None) -> list[dict[str, Any]]:
    """Empty if the file is gone. With `limit`, little more than that many groups crosses the link."""
    groups: list[dict[str, Any]] = []
    offset, rest, size = 0, b"", _FIRST_READ
    while limit is None or len(groups) < limit:
        data = host.read(run, path, offset, size)
        whole, _, rest = (rest + data).rpartition(b"\n")
        groups += [group for group in parse_lines(whole) if isinstance(group.get("responses"), list)]
        if len(data) < size:
            break
        offset, size = offset + size, min(size * 4, _LARGEST_READ)
    return groups[:limit]
