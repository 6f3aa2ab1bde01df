"""What a search finds, and how two evals differ, as the cells of tables. The first row is the heading."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len

from rltui.drawing.lines import Line, clip, highlighted, joined
from rltui.drawing.samples import figure
from rltui.drawing.table import GAP, Row, cells, column_widths
from rltui.state.eval_changes import CHANGES, EvalChanges, Pair
from rltui_engine.runs.search import Hit

MOST_PARTS, NAME_WIDTH = 3, 14
_MARKS = {
    "lost": ("✗", "bad"),
    "gained": ("✓", "good"),
    "lower": ("▼", "warn"),
    "higher": ("▲", "teal"),
}


def origin(source: str | None, row: int | None) -> str:
    return "" if row is None else f"{source} row {row:,}"


def hit_rows(hits: Sequence[Hit], width: int, needle: str = "", one_prompt: bool = False) -> list[Row]:
    """Each function has a column if there are several, so that the format alone doesn't pass for success."""
    names = list(dict.fromkeys(name for hit in hits for name in hit.parts))[:MOST_PARTS]
    columns: dict[str, list[Line]] = {"step": [[(f"{hit.step:,}", "")] for hit in hits]}
    columns |= {} if one_prompt else _origins(hits)
    columns["solved"] = [_solved(hit) for hit in hits]
    columns["reward"] = cells(*(figure(hit.reward) for hit in hits))
    for name in names if len(names) > 1 else ():
        columns[f"{name[:8]} "] = cells(*(figure(hit.parts.get(name)) for hit in hits), ink="dim")
    texts = {} if one_prompt else {"question": [hit.question for hit in hits]}
    return _table(
        columns, texts | {"match" if needle else "response": [hit.excerpt for hit in hits]}, width, needle
    )


def pair_rows(pairs: Sequence[Pair], width: int) -> list[Row]:
    columns = {"change": [change_mark(pair.change) for pair in pairs]}
    columns |= _origins([pair.after for pair in pairs])
    columns["reward"] = [rewards_of(pair) for pair in pairs]
    return _table(columns, {"question": [pair.after.question for pair in pairs]}, width)


def rewards_of(pair: Pair) -> Line:
    return [(figure(pair.before.reward), ""), (" → ", "dim"), (figure(pair.after.reward), "")]


def change_mark(change: str, count: str = "") -> Line:
    glyph, ink = _MARKS.get(change, ("", "dim"))
    return [(" ".join(filter(None, (glyph, count, change))), ink)]


def change_counts(changes: EvalChanges) -> Line:
    counts = Counter(pair.change for pair in changes.pairs)
    shown = [change for change in CHANGES if counts[change] or change in ("lost", "gained")]
    unpaired = [(f"{changes.unpaired:,} in only one", "warn")] if changes.unpaired else []
    return joined([*(change_mark(change, f"{counts[change]:,}") for change in shown), unpaired])


def _origins(hits: Sequence[Hit]) -> dict[str, list[Line]]:
    if not any(hit.row for hit in hits):
        return {}
    return {
        "source": [clip([(hit.source or "", "dim")], NAME_WIDTH) for hit in hits],
        "row": cells(*(f"{hit.row:,}" if hit.row else "" for hit in hits), ink="dim"),
    }


def _solved(hit: Hit) -> Line:
    glyph, ink = (
        ("○", "bad") if not hit.solved else ("●", "good") if hit.solved == hit.responses else ("◐", "warn")
    )
    return [(f"{glyph} {hit.solved}/{hit.responses}", ink)]


def _table(
    figures: dict[str, list[Line]], texts: dict[str, list[str]], width: int, needle: str = ""
) -> list[Row]:
    """The texts share the width that the figures leave."""
    rows = [cells(*figures, ink="dim"), *map(list, zip(*figures.values(), strict=True))]
    left = width - sum(each + GAP for each in column_widths(rows)) - GAP * len(texts)
    needs = {name: max(len(name), *map(cell_len, column)) for name, column in texts.items()}
    for name, column in texts.items():
        room = max(8, left // len(texts), left - sum(needs.values()) + needs[name])
        drawn = (highlighted(clip([(text, "")], room), needle) for text in column)
        for row, cell in zip(rows, [[(name, "dim")], *drawn], strict=True):
            row.append(cell)
    return [*rows]
