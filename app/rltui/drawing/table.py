"""Rows of cells as aligned columns, for the screens and for plain output.

Rich measures the cells. Its `Table` takes a millisecond a row, which a long run's metrics can't afford.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate

from rltui.drawing.lines import Line, width_of

GAP = 2

Row = Sequence[Line]


def cells(*texts: str, ink: str = "") -> list[Line]:
    return [[(text, ink)] for text in texts]


def column_widths(rows: Sequence[Row]) -> list[int]:
    return [max(map(width_of, column)) for column in zip(*rows, strict=True)]


def columns_that_fit(rows: Sequence[Row], width: int) -> int:
    """How many columns, from the first, there is room for."""
    return sum(end - GAP <= width for end in accumulate(each + GAP for each in column_widths(rows)))


def table(rows: Sequence[Row], columns: int | None = None, right: Collection[int] = ()) -> list[Line]:
    """A line for each row, of its first `columns` cells. The columns in `right` are aligned to the right."""
    widths = column_widths(rows)[:columns]
    lines = []
    for row in rows:
        line: Line = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=False)):
            padding = (" " * (width - width_of(cell)), "")
            line += [padding, *cell] if index in right else [*cell, padding]
            line.append((" " * GAP, ""))
        while line and not line[-1][0].strip(" "):
            line.pop()
        lines.append(line)
    return lines
