"""Finds columns by name, whatever their letter case and spacing."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from rltui_engine.config.setting import AUTO
from rltui_engine.data.table import BadData, Row, TypedFloat, excerpt

VERL_ANSWER = "reward_model.ground_truth"
TRANSCRIPTS = ("messages", "conversation", "conversations")
# A name in the first tuple wins outright, in this order. Among the others there must be only one.
PROMPT_NAMES = (
    ("prompt",),
    (*TRANSCRIPTS, "question", "problem", "query", "instruction", "input"),
    ("prompts", "questions", "text"),
)
ANSWER_NAMES = (
    (VERL_ANSWER, "answer"),
    ("ground_truth", "solution", "final_answer", "correct_answer", "expected_answer", "target", "label"),
    ("answers", "gold", "reference", "expected", "output"),
)
ABSENT: Any = object()


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip("\ufeff\u200b"))
    return re.sub(r"[\s_-]+", "_", words.strip()).casefold()


def lookup(row: Any, name: str) -> Any:
    """The value of a column, dotted if nested, or ABSENT."""
    if not isinstance(row, dict):
        return ABSENT
    if name in row:
        return row[name]
    wanted = plain_name(name)
    for column, value in row.items():
        if plain_name(str(column)) == wanted:
            return value
    outer, dot, inner = name.partition(".")
    return lookup(parsed(lookup(row, outer)), inner) if dot else ABSENT


def parsed(value: Any) -> Any:
    """A nested column that went through a CSV is JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else value
    except (ValueError, RecursionError):
        return value


def column_names(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def listing(names: Sequence[str]) -> str:
    shown = [name if name.isprintable() and 0 < len(name) <= 40 else excerpt(name, 40) for name in names[:30]]
    return ", ".join(shown) + (f" and {len(names) - 30} more" if len(names) > 30 else "")


def find_column(
    rows: Sequence[Row],
    chosen: str,
    usual: Sequence[Sequence[str]],
    key: str,
    agree: Callable[[Any, Any], bool],
) -> str | None:
    """The column that setting `key` names or, on auto, the one with a usual name, if there is one.

    Of several, the first will do if its values `agree` with the others'.
    """
    shapes = list({tuple(row): row for row in reversed(rows)}.values())
    columns = column_names(rows)

    def present(names: Iterable[str]) -> list[str]:
        spellings = []
        for name in names:
            # One row with both "Answer" and "answer" has two columns; two rows that differ have one.
            alike = max(([c for c in row if plain_name(c) == plain_name(name)] for row in shapes), key=len)
            if name in alike or not alike:
                alike = [name] if any(lookup(row, name) is not ABSENT for row in shapes) else []
            spellings += alike
        return spellings

    tiers = [*([name] for name in usual[0]), *usual[1:]] if chosen == AUTO else [[chosen]]
    for tier in tiers:
        if not (found := present(tier)):
            continue
        if all(agree(lookup(row, found[0]), lookup(row, other)) for other in found[1:] for row in rows):
            return found[0]
        fields = " ".join(f"{{{name}}}" for name in found)
        are_parts = key == "data.prompt_column" and plain_name(found[0]) not in TRANSCRIPTS
        or_both = f", or join them with data.prompt_template='{fields}'" if are_parts else ""
        cause = f"{key} could be {' or '.join(found)}; set it to one{or_both}."
        raise BadData(f"{cause} The columns are {listing(columns)}.", code="column-ambiguous", key=key)
    if chosen != AUTO:
        cause = f"there is no column {chosen!r} for {key}. The columns are {listing(columns)}."
        raise BadData(cause, code="column-missing", key=key)
    return None


def as_answer(value: Any) -> Any:
    """What the file holds, a scalar as text; None for an empty cell."""
    if isinstance(value, str):
        return value if value.strip() else None
    if value is None or value is ABSENT or (isinstance(value, float) and math.isnan(value)):
        return None
    return value if isinstance(value, list | dict) else as_text(value)


def as_text(value: Any) -> str:
    if isinstance(value, TypedFloat):
        return value.text
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)
