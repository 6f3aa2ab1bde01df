"""What the readers of all file formats share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rltui_engine.findings import Finding

Row = dict[str, Any]

MAX_ROW_SIZE = 16 * 2**20
MAX_NESTING = 64
MAX_WHITE_SPACE = 2 * 2**20  # characters on end
# A file may unpack to so many bytes, plus so many times its size.
MAX_UNPACKED, MAX_PACKING = 128 * 2**20, 200
TOO_LARGE = f"this row is larger than the limit of {MAX_ROW_SIZE // 2**20} MiB."
TOO_DEEP = f"this row is nested more deeply than the limit of {MAX_NESTING} levels."


@dataclass(eq=False)
class BadData(Exception):
    """A fault in a file. Whoever opened the file adds its name, and the setting that named it."""

    cause: str
    line: int | None = None
    code: str = "data-unreadable"
    key: str = ""  # a setting that is more to the point than the one naming the file


@dataclass
class Table:
    """One file, or a built-in task, being read."""

    name: str
    rows: Iterator[tuple[int, Row]]  # each with its line
    unit: str = "line"  # "row" where the format has no lines
    is_delimited: bool = False
    findings: list[Finding] = field(default_factory=list)

    def place(self, line: int | None) -> str:
        return self.name if line is None else f"{self.name}, {self.unit} {line}"


class TypedFloat(float):
    """A number that remembers how the file spells it: the answer 1.10 is not the answer 1.1."""

    def __init__(self, text: str) -> None:
        self.text = text


def check_unpacked(unpacked: int, packed: int) -> None:
    if unpacked > MAX_UNPACKED + MAX_PACKING * packed:
        raise BadData(
            f"it unpacks to more than the limit of {MAX_UNPACKED // 2**20} MiB plus {MAX_PACKING} times its "
            "size. If that much is meant, save the rows as JSON Lines or CSV, with no compression."
        )


def excerpt(value: Any, width: int = 60) -> str:
    """A quoted piece of a user's value for a message; control characters come out escaped."""
    shown = repr(value[: width + 1] if isinstance(value, str) else value)
    return shown if len(shown) <= width + 2 else shown[:width] + "…"
