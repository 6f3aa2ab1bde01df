"""Turns the bytes of a user's file into text."""

from __future__ import annotations

import io
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

UNICODE = ("ascii", "utf_8", "utf_16", "utf_32")  # the last two only with a byte-order mark


class Unreadable(ValueError):
    """A fault in a text, YAML or a script. Whoever opened the file adds its name."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line

    def explain(self, name: object) -> str:
        where = f"{name}, line {self.line}" if self.line else name
        return f"{where}: {self}.".replace("?.", "?")


def decode(content: bytes, encodings: tuple[str, ...] = UNICODE) -> CharsetMatch:
    """The text, as `str` of the result, and which of `encodings` it is in."""
    # Samples of no length, since the library takes symbols such as √≤ for noise and would misread them.
    # Nor may it heed a "charset=" in the text, which a prompt about HTML can hold.
    match = from_bytes(
        content, cp_isolation=[*encodings], threshold=1.0, steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    if match is None:
        line = content.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise Unreadable("it is not UTF-8 text; save it as UTF-8", line)
    return match


def read_text(path: Path, encodings: tuple[str, ...] = UNICODE) -> str:
    """A small file's text, with every line end as \\n."""
    return io.StringIO(str(decode(path.read_bytes(), encodings)), newline=None).read()
