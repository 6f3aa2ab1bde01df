"""A step's samples file: one group a line, so that a viewer can fetch the first few alone."""

from __future__ import annotations

from typing import Any

import msgspec

from rltui_engine.files import replace_file
from rltui_engine.records import decode_lines, encode
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.source import RunSource

_FIRST_READ = 1 << 17
_LARGEST_READ = 1 << 22


class StoredResponse(msgspec.Struct, eq=False):
    text: str
    reward: float | None = None
    rewards: dict[str, float | None] = {}  # by function
    advantage: float | None = None  # the mean over its tokens
    tokens: int = 0
    truncated: bool = False
    problem: str | None = None  # why it has no reward
    notes: dict[str, str] = {}  # what the rewards said of it


class StoredGroup(msgspec.Struct, eq=False):
    prompt: str  # as the model saw it
    answer: Any
    responses: list[StoredResponse]
    # The first release stored none of these.
    question: str | None = None  # the user's last turn
    step: int = 0
    source: str | None = None
    row: int | None = None  # among the rows of its file, from 1


def write_samples(folder: RunFolder, step: int, groups: list[StoredGroup]) -> str:
    """Returns the file's path from the run's folder."""
    path = folder.samples / f"step-{step:06d}.jsonl"
    replace_file(path, "".join(encode(group) + "\n" for group in groups), durable=False)
    return str(path.relative_to(folder.path))


def read_samples(host: RunSource, run: str, path: str, limit: int | None = None) -> list[StoredGroup]:
    """Empty if the file is gone. With `limit`, little more than that many groups crosses the link."""
    groups: list[StoredGroup] = []
    offset, rest, size = 0, b"", _FIRST_READ
    while limit is None or len(groups) < limit:
        data = host.read(run, path, offset, size)
        whole, _, rest = (rest + data).rpartition(b"\n")
        groups += decode_lines(whole, StoredGroup)
        if len(data) < size:
            break
        offset, size = offset + size, min(size * 4, _LARGEST_READ)
    return groups[:limit]
