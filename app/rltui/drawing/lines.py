"""Lines to fit, join and wrap. A line is a list of (text, ink) spans.

Text is never parsed, so it can't be taken for markup.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from rltui.text import one_line

# An ink is any number of names from `themes.inks`, such as "good bold".
Span = tuple[str, str]
Line = list[Span]

_WORD = re.compile(r"\S+ *| +")


def text_of(line: Iterable[Span]) -> str:
    return "".join(text for text, _ in line)


def width_of(line: Iterable[Span]) -> int:
    return sum(cell_len(one_line(text)) for text, _ in line)


def clip(line: Iterable[Span], width: int) -> Line:
    """At most `width` cells, with an ellipsis where something was cut."""
    if width <= 0:
        return []
    # No more than a few code points share a cell, so a huge text costs no more than a short one.
    spans = [(one_line(text[: 8 * width + 8]), ink) for text, ink in line if text]
    if sum(cell_len(text) for text, _ in spans) <= width:
        return spans
    kept: Line = []
    room = width - 1
    for text, ink in spans:
        if cell_len(text) > room:
            return [*kept, (set_cell_size(text, room) + "…", ink)]
        kept.append((text, ink))
        room -= cell_len(text)
    return kept


def fit(line: Iterable[Span], width: int, right: bool = False) -> Line:
    """Exactly `width` cells."""
    spans = clip(line, width)
    padding = [(" " * (width - width_of(spans)), "")]
    return padding + spans if right else spans + padding


def spread(left: Line, right: Line, width: int) -> Line:
    """Both ends of a line. The left gives way."""
    right = clip(right, width)
    room = width - width_of(right)
    return fit(clip(left, room - 1 if right else room), room) + right


def joined(parts: Iterable[Line], separator: str = " · ") -> Line:
    line: Line = []
    for part in parts:
        if width_of(part):
            line += [(separator, "faint"), *part] if line else part
    return line


def flow(parts: Iterable[Line], width: int, separator: str = " · ") -> list[Line]:
    """As many whole parts on each line as fit."""
    lines: list[Line] = []
    for part in parts:
        if lines and width_of(lines[-1]) + len(separator) + width_of(part) <= width:
            lines[-1] = joined([lines[-1], part], separator)
        else:
            lines.append(part)
    return lines


def wrap(text: str, width: int, ink: str = "", lead: Span = ("", "")) -> list[Line]:
    """Paragraphs broken at spaces. Later lines hang under the end of `lead`."""
    indent = (" " * cell_len(lead[0]), "")
    room = max(2, width - len(indent[0]))
    rows = [row for part in text.split("\n") for row in _break(one_line(part.expandtabs(4)), room)]
    return [[indent if index else lead, (row, ink)] for index, row in enumerate(rows)]


def _break(paragraph: str, width: int) -> list[str]:
    rows: list[str] = []
    row, used = "", 0
    for word in _WORD.findall(paragraph):
        size = cell_len(word.rstrip(" "))
        if row and used + size > width:
            rows.append(row.rstrip(" "))
            row, used = "", 0
        if size > width:
            *whole, word = chop_cells(word, width)
            rows += whole
        row += word
        used += cell_len(word)
    return [*rows, row.rstrip(" ")]


def side_by_side(blocks: Sequence[Sequence[Line]], width: int, gap: int = 2) -> list[Line]:
    """Blocks as columns, each `width` wide."""
    height = max(map(len, blocks), default=0)
    return [
        joined((fit(block[y] if y < len(block) else [], width) for block in blocks), " " * gap)
        for y in range(height)
    ]


def centred(text: str, width: int, height: int) -> list[Line]:
    """A quiet message in the middle of an empty panel."""
    rows = wrap(text, width, "dim")
    above: list[Line] = [[] for _ in range((height - len(rows)) // 2)]
    return above + [[(" " * ((width - width_of(row)) // 2), ""), *row] for row in rows]


def highlighted(line: Line, needle: str) -> Line:
    """Marks each place where `needle` occurs, whatever its case."""
    if not needle:
        return line
    pattern = re.compile(f"({re.escape(needle)})", re.IGNORECASE)
    return [
        (piece, "match" if index % 2 else ink)
        for text, ink in line
        for index, piece in enumerate(pattern.split(text))
    ]
