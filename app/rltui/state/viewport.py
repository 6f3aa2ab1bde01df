"""Which steps a chart shows: zoom, smoothing, scale and the cursor."""

from __future__ import annotations

from dataclasses import dataclass

# How far smoothing reaches, as a share of the chart's width.
SMOOTHING = {"light": 0.012, "medium": 0.035, "strong": 0.1, "off": 0.0}
NARROWEST = 4


@dataclass
class Viewport:
    end: int = 1  # the last step that there is
    smoothing: str = "light"
    is_log: bool = False
    span: int | None = None  # None: the whole run
    cursor: int | None = None  # None: follow the newest step
    _first: int = 0

    @property
    def window(self) -> tuple[int, int]:
        end = max(1, self.end)
        if self.span is None or self.span >= end:
            return 0, end
        first = end - self.span if self.cursor is None else min(self._first, end - self.span)
        return first, first + self.span

    def next_smoothing(self) -> None:
        names = list(SMOOTHING)
        self.smoothing = names[(names.index(self.smoothing) + 1) % len(names)]

    def zoom(self, factor: float) -> None:
        """Scales the window, around the cursor or towards the newest step."""
        first, last = self.window
        span = max(NARROWEST, round((last - first) * factor))
        self.span = span if span < self.end else None
        if self.cursor is not None:
            self._first = max(0, self.cursor - span // 2)

    def move(self, columns: int, width: int) -> None:
        """Moves the cursor by columns of a chart that is `width` wide, at least a step for each."""
        first, last = self.window
        stride = max(1, round((last - first) / max(1, width)))
        self.place(self.end if self.cursor is None else self.cursor + columns * stride)

    def place(self, step: int) -> None:
        first, last = self.window
        self.cursor = max(0, min(self.end, step))
        self._first = min(self.cursor, max(first, self.cursor - (last - first)))

    def reset(self) -> None:
        self.span = self.cursor = None

    @property
    def is_moved(self) -> bool:
        return self.span is not None or self.cursor is not None
