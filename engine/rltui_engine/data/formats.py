"""Picks the reader for a file."""

from __future__ import annotations

import os
import zlib
from collections.abc import Collection, Iterator

from rltui_engine.data.delimited import read_delimited
from rltui_engine.data.json_rows import read_json_rows
from rltui_engine.data.table import BadData, Row, Table
from rltui_engine.data.text import open_bytes

_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|", ".tab": "\t,;|", ".txt": "\t,;|"}
_JSON = (".jsonl", ".json", ".ndjson")
_PARQUET = (".parquet", ".pq")
EXTENSIONS = (*_PARQUET, *_JSON, ".csv", ".tsv")


def extension(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def open_table(path: str, known_columns: Collection[str]) -> Table:
    """Reads nothing yet: faults are raised as BadData by the table's rows."""
    kind = extension(path)
    table = Table(path, iter(()), "row" if kind in _PARQUET else "line", kind in _SEPARATORS)
    table.rows = _rows(table, kind, known_columns)
    return table


def _rows(table: Table, kind: str, known_columns: Collection[str]) -> Iterator[tuple[int, Row]]:
    try:
        _refuse_lookalikes(table.name)
        if kind in _PARQUET:
            yield from _read_parquet(table.name)
        elif kind in _JSON:
            yield from read_json_rows(table.name, table.findings)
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


def _read_parquet(path: str) -> Iterator[tuple[int, Row]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with open_bytes(path) as file:
            parquet = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            batches = parquet.iter_batches(batch_size=512, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            for number, row in enumerate(rows, 1):
                if any(value is not None for value in row.values()):
                    yield number, row
    except (pyarrow.ArrowException, ValueError, KeyError, OverflowError) as problem:
        raise BadData(f"this is not a readable Parquet file: {problem}") from None
