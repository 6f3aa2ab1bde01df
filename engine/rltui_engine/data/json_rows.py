"""Reads JSON Lines and JSON a row at a time, whichever of the two the file's name promises.

`json` does the parsing. Streaming parsers refuse the NaN that Python writes, respell a number such as 1e3,
and can't say which line a row is on.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

from rltui_engine.data.columns import column_names, plain_name
from rltui_engine.data.table import MAX_ROW_SIZE, TOO_DEEP, TOO_LARGE, BadData, Row, TypedFloat, excerpt
from rltui_engine.data.text import read_blocks
from rltui_engine.findings import Finding

_SPACE = re.compile(r"[\s\ufeff]*")  # files joined with cat keep their byte-order marks


def _object(pairs: list[tuple[str, Any]]) -> Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise BadData(f"the key {excerpt(name)} is given twice. Keep one.")
    return row


def _float(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else TypedFloat(text)


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)


class _Stream:
    """JSON values from a text that is read as far as needed, and dropped once it is used."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._text = ""
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> tuple[int, Any]:
        self.peek()
        line = self.line
        try:
            value, end = self._decode()
        except RecursionError:
            raise BadData(TOO_DEEP, line) from None
        except ValueError:
            raise BadData("a number has more digits than can be read. Put it in quotes.", line) from None
        except BadData as problem:
            raise BadData(problem.cause, problem.line or line) from None
        self._advance(end)
        return line, value

    def _decode(self) -> tuple[Any, int]:
        while True:
            try:
                return _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as problem:
                may_go_on = self._text.find("\n", problem.pos) < 0
                if may_go_on and len(self._text) - self._at > MAX_ROW_SIZE:
                    raise BadData(TOO_LARGE) from None
                if not (may_go_on and self._read_more()):
                    raise self._explain(problem) from None

    def _explain(self, problem: json.JSONDecodeError) -> BadData:
        read = self._text[self._at : problem.pos]
        if read.endswith("\n") and read.partition("\n")[0].strip() not in ("{", "["):
            return BadData("this row is not valid JSON: it ends before its closing bracket.")
        if problem.msg.startswith("Unterminated") or self._text[problem.pos : problem.pos + 1] == "\n":
            fault = "the line ends inside a string"
        elif found := self._text[problem.pos : problem.pos + 20].partition("\n")[0]:
            fault = f"{problem.msg.removesuffix(' at')} at {excerpt(found)}"
        else:
            fault = "the file ends in the middle of a row"
        return BadData(f"this is not valid JSON: {fault}.", self.line + read.rstrip("\n").count("\n"))

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long row is parsed again only a few times."""
        rest = self._text[self._at :]
        more, wanted = [], len(rest)
        while wanted >= 0 and (block := next(self._blocks, "")):
            more.append(block)
            wanted -= len(block)
        if more:
            self._text, self._at = "".join([rest, *more]), 0
        return bool(more)


def read_json_rows(
    path: str, row_names: Collection[str], findings: list[Finding]
) -> Iterator[tuple[int, Row]]:
    """A file's only object is itself a row if it has a column in `row_names`."""
    stream = _Stream(read_blocks(path, findings))
    values = _array(stream) if stream.peek() == "[" else _unwrapped(_sequence(stream), row_names)
    for line, value in values:
        if not isinstance(value, dict):
            raise BadData(
                f'a row should be an object, such as {{"prompt": "…"}}; got {excerpt(value)}.', line
            )
        if value:
            yield line, value


def _sequence(stream: _Stream) -> Iterator[tuple[int, Any]]:
    while stream.peek():
        yield stream.value()
        stream.take(",")


def _array(stream: _Stream) -> Iterator[tuple[int, Any]]:
    stream.take("[")
    while not stream.take("]"):
        yield stream.value()
        if not stream.take(",") and stream.peek() != "]":
            raise BadData("this is not valid JSON: a row should be followed by ',' or ']'.", stream.line)
    if stream.peek():
        raise BadData(
            "more follows the list of rows. Give one list, or one object on each line.", stream.line
        )


def _unwrapped(values: Iterator[tuple[int, Any]], row_names: Collection[str]) -> Iterator[tuple[int, Any]]:
    """A file's only object may hold the rows: as {"data": [...]}, or by column, as pandas writes them."""
    top = list(islice(values, 2))
    if len(top) != 1 or not isinstance(top[0][1], dict):
        return chain(top, values)
    line, whole = top[0]
    lists = [name for name, value in whole.items() if _is_rows(value)]
    is_row = any(plain_name(name) in row_names and name not in lists for name in whole)
    if len(lists) > 1 and not is_row:
        raise BadData(f"there are several lists of rows ({', '.join(lists)}). Give each its own file.", line)
    if lists and not is_row:
        return ((line, row) for row in whole[lists[0]])
    columns = list(whole.values())
    if columns and all(isinstance(column, dict) and all(map(str.isdigit, column)) for column in columns):
        return (
            (line, {name: column.get(n) for name, column in whole.items()}) for n in column_names(columns)
        )
    return iter(top)


def _is_rows(value: Any) -> bool:
    is_objects = isinstance(value, list) and bool(value) and isinstance(value[0], dict)
    return is_objects and not {"role", "from"} & value[0].keys()
