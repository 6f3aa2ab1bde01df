"""Opens a data file as bytes or as text, gzipped or not."""

from __future__ import annotations

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from typing import IO, cast

from rltui_engine.data.table import MAX_ROW_SIZE, TOO_LARGE, BadData, excerpt
from rltui_engine.findings import Finding, warning

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Bytes that aren't UTF-8 are read as lone surrogates, so that the line they are on can be named.
_FOREIGN = re.compile("[\udc80-\udcff]")
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}|[\udc81\udc8d\udc8f\udc90\udc9d]")
_SAVE_AS_UTF8 = "Save the file as UTF-8."


def open_bytes(path: str) -> IO[bytes]:
    with open(path, "rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_gzipped else open(path, "rb")


def read_pieces(path: str, findings: list[Finding]) -> Iterator[str]:
    """The file's lines, all ending in \\n. A line over the row limit comes in several pieces."""
    with open_bytes(path) as file:
        start = file.read(4)
        file.seek(0)
        encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), "utf-8-sig")
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        legacy = _Windows1252(path, findings)
        line = 1
        try:
            while piece := text.readline(MAX_ROW_SIZE + 1):
                if "\0" in piece:
                    raise BadData(
                        "there is a NUL here. Remove it or, if the file is UTF-16, save it as UTF-8.", line
                    )
                yield piece if piece.isascii() else legacy.repair(piece, line)
                line += piece.endswith("\n")
        except UnicodeError:
            raise BadData(f"the file begins as {encoding.upper()} but is damaged. {_SAVE_AS_UTF8}") from None


def read_lines(path: str, findings: list[Finding]) -> Iterator[str]:
    for line, piece in enumerate(read_pieces(path, findings), 1):
        if len(piece) > MAX_ROW_SIZE:
            raise BadData(TOO_LARGE, line)
        yield piece


class _Windows1252:
    """What spreadsheets save by default in the West. Other legacy encodings are refused, not guessed."""

    def __init__(self, path: str, findings: list[Finding]) -> None:
        self._path = path
        self._findings = findings
        self._seen: dict[bool, int] = {}  # is it legacy? -> the first such line

    def repair(self, text: str, line: int) -> str:
        foreign = _FOREIGN.search(text)
        is_first = bool(foreign) not in self._seen
        self._seen.setdefault(bool(foreign), line)
        if len(self._seen) == 2:
            cause = f"this line is not UTF-8, though line {self._seen[False]} is. {_SAVE_AS_UTF8}"
            raise BadData(cause, self._seen[True])
        if not foreign:
            return text.lstrip("\ufeff")  # files joined with cat keep their marks
        if _NOT_WESTERN.search(text) or not _FOREIGN.sub("", text).isascii():
            raise BadData(f"the text is neither UTF-8 nor Windows-1252. {_SAVE_AS_UTF8}", line)
        text = text.encode("utf-8", "surrogateescape").decode("cp1252")
        if is_first:
            sample = excerpt(text[max(0, foreign.start() - 15) : foreign.end() + 15].strip())
            message = (
                f"{self._path} is not UTF-8, so it was read as Windows-1252: line {line} has {sample}. "
                "If that looks wrong, save the file as UTF-8."
            )
            self._findings.append(warning("data-encoding", message))
        return text
