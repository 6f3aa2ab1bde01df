"""Writes rows as Parquet, JSON Lines or CSV. The file appears whole, or not at all."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from rltui_engine.data.columns import as_text, column_names
from rltui_engine.data.table import Row, TypedFloat
from rltui_engine.files import replacing
from rltui_engine.findings import refuse

Rows = Callable[[], Iterable[Row]]  # called for each pass

_BATCH = 2048
# Apostrophes that are there already count, so that `from_spreadsheet` can undo it exactly.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])")
_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?")


def for_spreadsheet(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def from_spreadsheet(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise refuse(
            "output-format", f"--output should end in one of {', '.join(_WRITERS)}; got {path.name}."
        )


def write_rows(path: Path, rows: Rows) -> None:
    with replacing(path) as draft:
        _WRITERS[path.suffix.lower()](draft, rows)


def _write_jsonl(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row in rows():
            file.write(
                "{" + ", ".join(f"{_json(name)}: {_json(value)}" for name, value in row.items()) + "}\n"
            )


def _json(value: Any) -> str:
    if isinstance(value, TypedFloat):
        return value.text
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=as_text)
    except ValueError:  # JSON has no NaN
        text = _json(json.loads(json.dumps(value, default=as_text), parse_constant=lambda _: None))
    # Valid as they are, but Python's splitlines and some editors end a line at these.
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _write_csv(path: Path, rows: Rows) -> None:
    names = _names(rows)
    # Excel takes a file with no byte-order mark for the local legacy encoding.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerow(map(for_spreadsheet, names))
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerows([for_spreadsheet(as_text(row.get(name))) for name in names] for row in rows())


def _write_parquet(path: Path, rows: Rows) -> None:
    import pyarrow
    import pyarrow.parquet

    types = _arrow_types(rows)
    schema = pyarrow.schema([(name, kind or pyarrow.string()) for name, kind in types.items()])
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in _batches(rows):
            columns = {name: [_cell(row.get(name), kind) for row in batch] for name, kind in types.items()}
            writer.write_table(pyarrow.table(columns, schema))


def _cell(value: Any, kind: Any) -> Any:
    if kind is not None or value is None:
        return value
    return as_text(value).encode(errors="backslashreplace").decode()


def _arrow_types(rows: Rows) -> dict[str, Any]:
    """None for a column whose values have no type in common, which is then written as text."""
    import pyarrow

    types = dict.fromkeys(_names(rows), pyarrow.null())
    for batch in _batches(rows):
        for name, kind in types.items():
            if kind is None:
                continue
            try:
                found = pyarrow.array([row.get(name) for row in batch]).type
                schemas = [pyarrow.schema([(name, one)]) for one in (kind, found)]
                types[name] = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
            except (pyarrow.ArrowException, OverflowError, UnicodeError):
                types[name] = None
    return {name: None if "struct<>" in str(kind) else kind for name, kind in types.items()}


def _names(rows: Rows) -> list[str]:
    return sorted(column_names(rows()), key=lambda name: name in ("responses", "episodes"))


def _batches(rows: Rows) -> Iterator[list[Row]]:
    remaining = iter(rows())
    while batch := list(islice(remaining, _BATCH)):
        yield batch


_WRITERS = {".parquet": _write_parquet, ".jsonl": _write_jsonl, ".csv": _write_csv}
