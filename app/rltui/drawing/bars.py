"""Sparklines and bars. Each tells its parts apart by glyph as well as by colour."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rltui.drawing.binning import bin_series
from rltui.drawing.lines import Line

LEVELS = "▁▂▃▄▅▆▇█"


def sparkline(values: Sequence[float], width: int, levels: str = LEVELS[:6]) -> str:
    """The whole series in at most `width` cells. A dot stands for values that aren't finite.

    By default the tallest blocks are left out, since they would run into the line above.
    """
    width = min(width, len(values))
    if width <= 0:
        return ""
    # One column more than is drawn, so that the last has as many values as the others.
    bins = bin_series(range(len(values)), values, 0, len(values), width + 1)
    means = {each.column: each.mean for each in bins}
    low, high = min(means.values(), default=0), max(means.values(), default=0)
    if math.isclose(low, high):
        return "".join(levels[3 if high else 0] if x in means else "·" for x in range(width))
    top = len(levels) - 1
    return "".join(
        levels[round((means[x] - low) / (high - low) * top)] if x in means else "·" for x in range(width)
    )


def cells_of(amount: float | None, total: float | None, width: int) -> int:
    if not amount or not total or not math.isfinite(amount / total):
        return 0
    return max(0, min(width, round(amount / total * width)))


def progress_bar(done: float, total: float, width: int, ink: str = "accent") -> Line:
    filled = cells_of(done, total, width)
    return [("━" * filled, ink), ("─" * (width - filled), "faint")]


def stacked_bar(parts: Sequence[tuple[float, str, str]], total: float, width: int) -> Line:
    """Parts of (amount, glyph, ink), end to end. It is rounded as a whole, so errors don't add up."""
    line: Line = []
    reached, used = 0.0, 0
    for amount, glyph, ink in parts:
        reached += amount
        cells = max(0, cells_of(reached, total, width) - used)
        line.append((glyph * cells, ink))
        used += cells
    return [*line, (" " * (width - used), "")]


def memory_bar(used: float, peak: float, planned: float | None, total: float, width: int, ink: str) -> Line:
    """Solid up to what is used, a line on to the peak, and a tick at what the plan expected."""
    solid = max(cells_of(used, total, width), 1 if used else 0)
    cells = [("■", ink)] * solid + [("─", ink)] * (cells_of(peak, total, width) - solid)
    cells += [("·", "faint")] * (width - len(cells))
    if planned and width > 0:
        cells[max(0, cells_of(planned, total, width) - 1)] = ("┃", "warn")
    return merged(cells[:width])


def merged(cells: Line) -> Line:
    """Joins neighbours of one ink."""
    line: Line = []
    for text, ink in cells:
        if line and (line[-1][1] == ink or (text == " " and not ink)):
            line[-1] = (line[-1][0] + text, line[-1][1])
        else:
            line.append((text, ink))
    return line
