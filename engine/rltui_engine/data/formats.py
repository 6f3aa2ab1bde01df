"""Picks the reader for a file."""

from __future__ import annotations

import os
import zlib
from collections.abc import Collection, Iterator

from rltui_engine.data.columns import TRANSCRIPTS
from rltui_engine.data.delimited import read_delimited
from rltui_engine.data.json_rows import read_json_rows
from rltui_engine.data.table import BadData, Row, Table
from rltui_engine.data.text import check_gzip, open_bytes

_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|", ".tab": "\t,;|", ".txt": "\t,;|"}
_JSON = (".jsonl", ".json", ".ndjson")
_ROW_NAMES = ("prompt", "question", "problem", *TRANSCRIPTS)
_PARQUET = (".parquet", ".pq")
_BINARY = (*_PARQUET, ".arrow")
EXTENSIONS = (*_BINARY, *_JSON, ".csv", ".tsv")


def extension(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def open_table(path: str, known_columns: Collection[str]) -> Table:
    """Reads nothing yet: faults are raised as BadData by the table's rows."""
    kind = extension(path)
    table = Table(path, iter(()), "row" if kind in _BINARY else "line", kind in _SEPARATORS)
    table.rows = _rows(table, kind, known_columns)
    return table


def _rows(table: Table, kind: str, known_columns: Collection[str]) -> Iterator[tuple[int, Row]]:
    try:
        _refuse_lookalikes(table.name)
        check_gzip(table.name)
        if kind in _BINARY:
            from rltui_engine.data.arrow import read_arrow  # pyarrow is slow to import

            yield from read_arrow(table.name, is_parquet=kind in _PARQUET)
        elif kind in _JSON:
            # In .json, a column's name may just as well describe the rows that stand beside it.
            row_names = _ROW_NAMES if kind == ".json" else known_columns
            yield from read_json_rows(table.name, row_names, table.findings)
        elif kind in _SEPARATORS:
            yield from read_delimited(table.name, _SEPARATORS[kind], known_columns, table.findings)
        else:
            raise BadData(f"data files end in {', '.join(EXTENSIONS)}, or in one of these and .gz.")
    except (OSError, EOFError, zlib.error) as problem:
        raise BadData(f"can't read it: {getattr(problem, 'strerror', None) or problem}.") from None


def _refuse_lookalikes(path: str) -> None:
    with open_bytes(path) as file:
        start = file.read(64)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise BadData("this is a workbook or a zip archive. Save the sheet as CSV, or unpack it.")
    if start.startswith(b"version https://git-lfs"):
        raise BadData("this is a Git LFS pointer, not the data. Run `git lfs pull`.")
