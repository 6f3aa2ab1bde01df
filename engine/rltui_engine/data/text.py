"""Opens a data file as bytes or as text, gzipped or not, holding only a block of it at a time."""

from __future__ import annotations

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from contextlib import suppress

from rltui_engine.data.table import MAX_ROW_SIZE, MAX_WHITE_SPACE, TOO_LARGE, BadData, check_unpacked, excerpt
from rltui_engine.encoding import UNICODE, Unreadable, decode
from rltui_engine.findings import Finding, warning

_BLOCK = 2**16
_MAY_GO_ON = re.compile(rb"(?s)[\x80-\xff]\Z|[\xd8-\xdb].\Z")  # bytes that may be a part of a character


def open_bytes(path: str) -> io.BufferedIOBase:
    """The content decides, not the name: browsers unpack a download and leave its .gz."""
    try:
        with gzip.open(path) as file:
            file.peek(1)
    except gzip.BadGzipFile:
        return open(path, "rb")
    return gzip.open(path)


def check_gzip(path: str) -> None:
    """Unpacking alone is many times quicker than reading rows, so a file that is too large is known soon."""
    with open(path, "rb") as packed, gzip.open(packed) as file, suppress(gzip.BadGzipFile):
        while file.read(_BLOCK):
            check_unpacked(file.tell(), packed.tell())


def read_blocks(path: str, findings: list[Finding]) -> Iterator[str]:
    """The file's text, with every line end as \\n. Its first block that is not ASCII sets the encoding."""
    encoding, line, blank = "ascii", 1, 0
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for block in _byte_blocks(path):
        try:
            if is_first := encoding == "ascii":
                block = block.removeprefix(codecs.BOM_UTF8)  # it may have Windows-1252 added after it
                encoding = decode(block, (*UNICODE, "cp1252")).encoding
                decoder = codecs.getincrementaldecoder(encoding)()
            text = newlines.decode(decoder.decode(block, final=not block), final=not block)
        except Unreadable as problem:
            cause = "the text is neither UTF-8 nor Windows-1252. Save the file as UTF-8."
            raise BadData(cause, line + (problem.line or 1) - 1) from None
        except UnicodeDecodeError as problem:
            cause = f"the file begins as {encoding.upper().replace('_', '-')}, but this line is not."
            line += problem.object.count(b"\n", 0, problem.start)
            raise BadData(f"{cause} Save the file as UTF-8.", line) from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise BadData("there is a NUL here. Remove it or, if the file is UTF-16, save it as UTF-8.", line)
        # Any other legacy encoding passes for Windows-1252 too, so the user is shown what came of it.
        if is_first and encoding == "cp1252" and (found := re.search(r".{0,15}[^\0-\x7f].{0,15}", text)):
            at = line + text.count("\n", 0, found.start())
            message = (
                f"{path} is not UTF-8, so it was read as Windows-1252: line {at} has "
                f"{excerpt(found[0].strip())}. If that looks wrong, save the file as UTF-8."
            )
            findings.append(warning("data-encoding", message))
        if (blank := blank + len(text) if text.isspace() else 0) > MAX_WHITE_SPACE:
            limit = f"the limit of {MAX_WHITE_SPACE // 2**20} MiB"
            raise BadData(f"the empty lines or spaces up to here are more than {limit}. Delete them.", line)
        if text:
            yield text
        line += text.count("\n")


def read_lines(path: str, findings: list[Finding]) -> Iterator[str]:
    rest, count = "", 0
    for block in read_blocks(path, findings):
        *lines, rest = (rest + block).split("\n")
        for line in lines:
            yield line.lstrip("\ufeff") + "\n"  # files joined with cat keep their byte-order marks
        count += len(lines)
        if len(rest) > MAX_ROW_SIZE:
            raise BadData(TOO_LARGE, count + 1)
    yield rest.lstrip("\ufeff")


def _byte_blocks(path: str) -> Iterator[bytes]:
    """Blocks that end between characters, then an empty one."""
    with open_bytes(path) as file:
        while block := bytearray(file.read(_BLOCK)):
            while _MAY_GO_ON.search(block[-2:]) and len(block) < MAX_ROW_SIZE and (more := file.read(4)):
                block += more
            yield bytes(block)
    yield b""
