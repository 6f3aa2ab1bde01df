"""Reads CSV and TSV as spreadsheets and people write them. Every cell stays text."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, pairwise

from rltui_engine.data.columns import plain_name
from rltui_engine.data.table import MAX_ROW_SIZE, TOO_LARGE, BadData, Row, excerpt
from rltui_engine.data.text import read_lines
from rltui_engine.findings import Finding, note, warning

_HEADER_WITHIN = 30  # lines


def read_delimited(
    path: str, separators: str, known: Collection[str], findings: list[Finding]
) -> Iterator[tuple[int, Row]]:
    """`known` holds the plain names of columns that mark a line as the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))
    lines = read_lines(path, findings)
    top = list(islice(lines, _HEADER_WITHIN))
    start, separator = _find_header(top, separators, known)
    if title := next((line.strip() for line in top[:start] if any(_cells(line, separator))), None):
        message = (
            f"{path}: the header is on line {start + 1}; what is above it was skipped ({excerpt(title)})."
        )
        findings.append(note("data-title", message))
    merged: list[int] = []
    records = _records(chain(top[start:], lines), separator, start, merged)
    line, header = next(records, (1, []))
    names = _column_names(header, line)
    for line, cells in records:
        if any(cells[len(names) :]):
            cause = (
                f"this row has {len(cells)} cells, but the header has {len(names)}. "
                f'Put "quotes" around text that holds a {separator!r}.'
            )
            raise BadData(cause, line)
        if cells != header:  # joined files repeat it
            yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name or cell}
    if merged:
        others = f", here and in {len(merged) - 1:,} more" if len(merged) > 1 else ""
        message = (
            f"{path}, line {merged[0]}: a quote joins lines that look like rows of their own into one cell"
            f'{others}. If it is part of the text, quote the whole cell, and write the quote inside it as "".'
        )
        findings.append(warning("data-quote", message))


def _is_several_rows(cells: list[str], separator: str) -> bool:
    """Whether each line of a row has a whole row's separators. One before a space is punctuation."""
    lines = list(filter(None, separator.join(cells).split("\n")))
    widths = {len(re.split(re.escape(separator) + "(?! )", line)) for line in lines}
    return len(lines) > 1 and len(cells) > 1 and widths == {len(cells)}


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _find_header(top: list[str], separators: str, known: Collection[str]) -> tuple[int, str]:
    """The header's index and the separator. Any line below the first of full width is a row."""
    top = [line[:20_000] for line in top]
    shapes = Counter(
        (len(record), separator)
        for separator in separators
        for record in csv.reader(top, delimiter=separator, skipinitialspace=True)
        if len(record) > 1
    )
    width, usual = max(shapes, key=lambda shape: (shapes[shape], shape[0]), default=(1, separators[0]))
    filled = [_filled(line, below, usual, known) for line, below in pairwise([*top, ""])]
    full = next((index for index, count in enumerate(filled) if count >= min(width, max(filled))), 0)
    is_padded_column = width > 1 and max(filled) == 1  # as under a merged title: no line has full width
    # A header that leaves a column unnamed is narrower than its rows, and is told by its names.
    names = {
        (index, separator): len(set(map(plain_name, _cells(line, separator))).intersection(known))
        for index, line in enumerate(top if is_padded_column else top[: full + 1])
        for separator in separators
    }
    return max(names, key=names.__getitem__) if any(names.values()) else (full, usual)


def _filled(line: str, below: str, separator: str, known: Collection[str]) -> int:
    """How many cells a line fills. One with an open quote doesn't count."""
    first, *others = _cells(line, separator) or [""]
    # pandas gives its index no name. But an empty cell above a column's name is a title's padding.
    may_be_index = any(others) and plain_name("".join(_cells(below, separator)[:1])) not in known
    return bool(first or may_be_index) + sum(map(bool, others)) - line.count('"') % 2


def _records(
    lines: Iterable[str], separator: str, skipped: int, merged: list[int]
) -> Iterator[tuple[int, list[str]]]:
    """`merged` gets the lines on which a stray quote seems to join rows."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for record in reader:
            if record and any(cells := [cell.strip() for cell in record]):
                if reader.line_num > line - skipped and _is_several_rows(record, separator):
                    merged.append(line)
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as problem:
        if "field limit" in str(problem):
            raise BadData(f"{TOO_LARGE} Is a quote left open?", line) from None
        fault = "is never closed" if "end of data" in str(problem) else "closes before the cell ends"
        cause = f'a quote that opens a cell {fault}. Quote the whole cell, and write a quote inside it as "".'
        raise BadData(cause, line) from None


def _column_names(header: list[str], line: int) -> list[str]:
    names = list(header)
    while names and not names[-1]:
        names.pop()
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise BadData(f"the header has {count} columns named {excerpt(name)}. Rename all but one.", line)
    return names
