"""The table under the compared curves: a row for each run, a column for each thing that differs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rltui.drawing.lines import Line, clip
from rltui.drawing.status import activity
from rltui.drawing.table import Row, columns_that_fit, table
from rltui.state.evals import differences, has_ended, with_error
from rltui.state.metrics import EVAL, earlier_step, series_of
from rltui.state.snapshots import Snapshot
from rltui.text import NOTHING, tail

INKS = ("accent", "orange", "good", "violet", "teal", "pink", "warn", "bad")
WIDEST_CELL = 34

Cells = list[Line]


def mark_of(index: int) -> tuple[str, str]:
    """The character and the ink of a run's curve."""
    marks = "123456789abcdefghijklmnopqrstuvwxyz"
    return marks[index % len(marks)], INKS[index % len(INKS)]


def comparison_table(
    runs: Sequence[Snapshot], settings: Mapping[str, list[str]], metric: str, step: int | None, width: int
) -> list[Line]:
    names: Cells = [[]]
    for index, run in enumerate(runs):
        mark, ink = mark_of(index)
        names.append([(f"{mark} ", f"{ink} bold"), (run.address, ink)])
    columns = [_values(runs, metric, step)]
    if any(series_of(run.state, EVAL + metric) for run in runs):
        metric = EVAL + metric
        columns.append([[("eval", "dim")], *_values(runs, metric, step)[1:]])
    if any(gaps := differences([run.state for run in runs], metric, step)):
        verdicts = ([(gap.verdict, "dim" if gap.within_noise else "bold")] if gap else [] for gap in gaps)
        columns.append([[("eval against 1", "dim")], *verdicts])
    for key, values in settings.items():
        cells: Cells = [
            [(tail(value, WIDEST_CELL), "" if value == values[0] else "bold")] for value in values
        ]
        columns.append([[(key, "dim")], *cells])
    columns.append(
        [[("state", "dim")], *([*activity(each), (f" {each.state.step:,}", "dim")] for each in runs)]
    )
    return in_blocks(list(zip(names, *columns, strict=True)), width)


def in_blocks(whole: Sequence[Row], width: int) -> list[Line]:
    """A table whose columns go on below if they don't fit, with the first one again."""
    rows = [[clip(cell, WIDEST_CELL) for cell in row] for row in whole]
    lines: list[Line] = []
    while len(rows[0]) > 1:
        count = max(2, columns_that_fit(rows, width))
        lines += [*table(rows, count), []]
        rows = [[row[0], *row[count:]] for row in rows]
    return [clip(line, width) for line in lines[:-1]]


def _values(runs: Sequence[Snapshot], metric: str, step: int | None) -> Cells:
    column: Cells = [[(metric, "dim")]]
    for state in (run.state for run in runs):
        series, ended = series_of(state, metric), has_ended(state, step)
        value = NOTHING if ended else with_error(state, metric, step)
        since = None if ended else earlier_step(series, state.step if step is None else step)
        column.append([(value, "bold"), ("" if since is None else f" @{since:,}", "dim")])
    return column
