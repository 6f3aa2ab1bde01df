"""Columns of text that fit the terminal."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rich.cells import cell_len

from rltui.console.style import Style

GAP = "  "


def table_lines(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    style: Style,
    right: Collection[str] = (),
    essential: int = 1,
) -> list[str]:
    """Columns beyond the first `essential` are dropped, from the last, until the rest fit."""
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    while len(widths) > essential and sum(widths) + len(GAP) * (len(widths) - 1) > style.width:
        widths.pop()

    def line(cells: Sequence[str]) -> str:
        padded = (
            " " * (width - cell_len(cell)) + cell if title in right else cell + " " * (width - cell_len(cell))
            for title, cell, width in zip(header, cells, widths, strict=False)
        )
        return GAP.join(padded).rstrip()

    return [style.paint(line(header), "dim"), *map(line, rows)]
