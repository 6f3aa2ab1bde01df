"""A line chart in braille dots. Series are binned first, so drawing costs the same at any length."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from rltui.drawing.bars import merged
from rltui.drawing.binning import Bin, bin_series, column_of, logarithms, smoothed, trailing
from rltui.drawing.lines import Line, Span, centred

AXIS_WIDTH = 7

_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))


@dataclass(frozen=True)
class Curve:
    steps: Sequence[int]
    values: Sequence[float]
    ink: str
    marker: str = ""  # drawn at each point, in place of a line
    label: str = ""  # drawn along the line, so that curves differ without colour
    spread: bool = False  # show the raw values behind the smoothed line


def draw_chart(
    curves: Sequence[Curve],
    window: tuple[int, int],
    width: int,
    height: int,
    smoothing: float = 0.0,
    cursor: int | None = None,
    empty: str = "No values yet.",
    breaks: Sequence[int] = (),  # steps after which the curve means something else
    is_log: bool = False,
) -> list[Line]:
    columns, rows = width - AXIS_WIDTH, height - 1
    if columns < 2 or rows < 1:
        return []
    binned = [bin_series(curve.steps, curve.values, *window, columns * 2) for curve in curves]
    if is_log:
        binned = list(map(logarithms, binned))
    if not any(binned):
        lack = "No values above 0 for a log scale." if is_log else "No finite values here."
        return centred(lack if any(curve.values for curve in curves) else empty, width, height)
    means = [[each.mean for each in bins] for bins in binned]
    for index, curve in enumerate(curves):
        if curve.label:  # runs that are compared must lie on one another for as long as their values do
            means[index] = trailing(means[index], smoothing * max(map(len, binned)))
        elif not curve.marker:
            means[index] = smoothed(means[index], smoothing)
    low = min(each.low for bins in binned for each in bins)
    high = max(each.high for bins in binned for each in bins)
    plot = _Plot(columns, rows, low, high)
    for index, curve in enumerate(curves):
        if curve.spread or not (smoothing or curve.marker):
            plot.spread(binned[index], "shadow" if curve.spread else curve.ink)
    for index, curve in reversed(list(enumerate(curves))):
        plot.curve(
            curve, [(bin.column, mean) for bin, mean in zip(binned[index], means[index], strict=True)], index
        )
    if cursor is not None and window[0] <= cursor <= window[1]:
        plot.cursor = column_of(cursor, *window, columns * 2) // 2
    plot.breaks = {
        column_of(step, *window, columns * 2) // 2 for step in breaks if window[0] <= step <= window[1]
    }
    return [*plot.lines(is_log), _step_axis(window, columns)]


def step_at(x: int, window: tuple[int, int], width: int) -> int:
    """The step under column `x` of a chart."""
    share = max(0.0, min(1.0, (x - AXIS_WIDTH) / max(1, width - AXIS_WIDTH - 1)))
    return window[0] + round(share * (window[1] - window[0]))


class _Plot:
    def __init__(self, columns: int, rows: int, low: float, high: float) -> None:
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-200):
            margin = abs(high) / 2 if abs(high) > 1e-200 else 0.5
            low, high = (0, 1) if low == high == 0 else (low - margin, high + margin)
        self.tick, self.rows_per_tick = _scale(low, high, max(2, rows - 1))
        self.unit = self.tick / self.rows_per_tick  # of one row
        self.bottom = math.floor(low / self.unit + 1e-9)  # in units
        self.columns, self.rows = columns, rows
        self.cursor: int | None = None
        self.breaks: set[int] = set()
        self.dots: dict[tuple[int, int], tuple[int, str]] = {}
        self.marks: dict[tuple[int, int], Span] = {}

    def y_of(self, value: float) -> int:
        """A value's row of dots. A label's value lies in the middle of its row of text."""
        rows_up = value / self.unit - self.bottom
        return max(0, min(self.rows * 4 - 1, round((self.rows - 1 - rows_up) * 4 + 1.51)))

    def dot(self, x: int, y: int, ink: str) -> None:
        cell = (x // 2, y // 4)
        bits, held = self.dots.get(cell, (0, ink))
        # A cell has one colour, so a later curve takes it over.
        self.dots[cell] = ((bits if held == ink else 0) | _DOTS[x % 2][y % 4], ink)

    def line(self, points: Sequence[tuple[int, float]], ink: str) -> None:
        placed = [(x, self.y_of(value)) for x, value in points]
        for (x0, y0), (x1, y1) in pairwise(placed[:1] + placed):
            length = max(abs(x1 - x0), abs(y1 - y0), 1)
            for i in range(length + 1):
                self.dot(x0 + round((x1 - x0) * i / length), y0 + round((y1 - y0) * i / length), ink)

    def spread(self, bins: Sequence[Bin], ink: str) -> None:
        self.line([(each.column, each.mean) for each in bins], ink)
        for each in bins:
            for y in range(self.y_of(each.high), self.y_of(each.low) + 1):
                self.dot(each.column, y, ink)

    def curve(self, curve: Curve, points: Sequence[tuple[int, float]], index: int) -> None:
        if not curve.marker:
            self.line(points, curve.ink)
        if curve.marker or len(points) == 1:
            for x, value in points:
                self.marks[x // 2, self.y_of(value) // 4] = (curve.marker or curve.label or "●", curve.ink)
        elif curve.label and points:
            spacing = max(4, len(points) // 3)
            for x, value in points[1 + index * max(1, spacing // 5) % spacing :: spacing]:
                self.marks[x // 2, self.y_of(value) // 4] = (curve.label, f"{curve.ink} bold")

    def lines(self, is_log: bool) -> list[Line]:
        levels = {self.rows - 1 - up: self.bottom + up for up in range(self.rows)}
        ticks = {y: level * self.unit for y, level in levels.items() if level % self.rows_per_tick == 0}
        write = _power_of_ten if is_log else _tick_format(list(ticks.values()), self.tick)
        labels = {y: write(value) for y, value in ticks.items()}
        return [
            [
                (labels.get(y, "").rjust(AXIS_WIDTH - 1), "dim"),
                ("┤" if y in labels else "│", "faint"),
                *merged([self._cell(x, y) for x in range(self.columns)]),
            ]
            for y in range(self.rows)
        ]

    def _cell(self, x: int, y: int) -> Span:
        if (x, y) in self.marks:
            return self.marks[x, y]
        bits, ink = self.dots.get((x, y), (0, ""))
        if x == self.cursor and ink in ("", "shadow"):
            return "│", "dim"
        if x in self.breaks and ink in ("", "shadow"):
            return "┊", "warn"
        return (chr(0x2800 + bits), ink) if bits else (" ", "")


def _scale(low: float, high: float, rows: int) -> tuple[float, int]:
    """A round tick and its whole number of rows, so that labels are evenly spaced and little room is lost."""
    choices = []
    for spacing in range(2, min(max(5, rows // 4), rows // 2) + 1) or [1]:
        tick = _round_up((high - low) / rows * spacing)
        while math.floor(low * spacing / tick + 1e-9) + rows < high * spacing / tick - 1e-9:
            tick = _round_up(tick * 1.2)
        choices.append((tick / spacing, tick, spacing))
    return min(choices)[1:]


def _round_up(size: float, factors: Sequence[float] = (1, 2, 2.5, 5, 10, 20)) -> float:
    power = 10.0 ** math.floor(math.log10(size))
    return next(factor * power for factor in factors if factor * power >= size * (1 - 1e-9))


def _tick_format(ticks: Sequence[float], tick: float) -> Callable[[float], str]:
    decimals = max(0, -int(Decimal(f"{tick:.2g}").normalize().as_tuple().exponent))
    largest = max(map(abs, ticks), default=0)
    if largest < 1e4 and all(len(f"{value:.{decimals}f}") < AXIS_WIDTH for value in ticks):
        return lambda value: f"{value:z.{decimals}f}"
    return lambda value: "0" if abs(value) < tick / 2 else _short(value)


def _power_of_ten(exponent: float) -> str:
    return _short(10 ** min(exponent, 308))


def _short(value: float) -> str:
    if 1e3 <= abs(value) < 999_500:
        return f"{value / 1e3:.3g}k"
    for digits in (3, 2, 1):
        text = f"{value:.{digits}g}" if 0.01 <= abs(value) < 1e3 else f"{value:.{digits - 1}e}"
        mantissa, e, power = text.partition("e")
        text = f"{float(mantissa):g}e{int(power)}" if e else text
        if len(text) < AXIS_WIDTH:
            break
    return text[: AXIS_WIDTH - 1] if len(text) < AXIS_WIDTH else ("≈0" if abs(value) < 1 else "-huge")


def _step_axis(window: tuple[int, int], columns: int) -> Line:
    first, last = window
    every = max(1, int(_round_up(max(1, last - first) / max(1, columns // 11), (1, 2, 5, 10, 20))))
    cells = [" "] * columns
    for step in (last, first, *range(first - first % -every, last, every)):
        label = f"{step:,}"
        start = column_of(step, first, last, columns * 2) // 2 - len(label) // 2
        start = max(0, min(columns - len(label), start))
        if len(label) <= columns and not "".join(cells[max(0, start - 2) : start + len(label) + 2]).strip():
            cells[start : start + len(label)] = label
    return [(" " * AXIS_WIDTH + "".join(cells), "dim")]
