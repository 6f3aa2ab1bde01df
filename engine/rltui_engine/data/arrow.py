"""Reads Parquet and Arrow files. A few bytes of them can stand for gigabytes, so rows are measured first."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rltui_engine.data.table import MAX_ROW_SIZE, BadData, Row, TypedFloat, check_unpacked
from rltui_engine.data.text import open_bytes

_BATCH_ROWS = 512


def read_arrow(path: str, is_parquet: bool) -> Iterator[tuple[int, Row]]:
    packed, unpacked, number = os.path.getsize(path), 0, 0
    try:
        with open_bytes(path) as file:
            for batch in _parquet_batches(file, packed) if is_parquet else _arrow_batches(file):
                unpacked += (size := _size(batch))
                _check_rows(size, len(batch))
                check_unpacked(unpacked, packed)
                for row in _rows(batch):
                    number += 1
                    if any(value is not None for value in row.values()):
                        yield number, row
    except (pa.ArrowException, ValueError, KeyError, OverflowError, MemoryError) as problem:
        kind = "Parquet" if is_parquet else "Arrow"
        raise BadData(f"this is not a readable {kind} file: {str(problem) or 'out of memory'}") from None


def _arrow_batches(file: io.BufferedIOBase) -> Iterator[pa.RecordBatch]:
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    reader = pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)
    for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
        batch.validate(full=True)  # Arrow trusts a file's offsets, and would crash on damaged ones
        yield batch


def _parquet_batches(file: io.BufferedIOBase, packed: int) -> Iterator[pa.RecordBatch]:
    """Batches of about the size that one row may have, or smaller."""
    metadata, declared = pq.read_metadata(file), 0
    opened = partial(pq.ParquetFile, file, metadata=metadata, buffer_size=2**20, pre_buffer=False)
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if not group.num_rows:
            continue
        # `group.column` aborts the process on damaged metadata. This raises instead, and unpacks nothing.
        list(opened().reader.iter_batches(0, [number], use_threads=False))
        chunks = [group.column(index) for index in range(group.num_columns)]
        size = sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)
        declared += size
        _check_rows(size, group.num_rows)
        check_unpacked(declared, packed)
        # A text that rows share is stored once: as a prefix, whose length is unknown, or in a dictionary.
        prefixed = [chunk for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings]
        longest = size // group.num_rows + sum(chunk.total_uncompressed_size for chunk in prefixed)
        shared = [each.path_in_schema for each in chunks if each.has_dictionary_page and each not in prefixed]
        trial = opened(read_dictionary=shared).iter_batches(_fitting(longest), [number], use_threads=False)
        if first := next(trial, None):
            _check_rows(size := _size(first), len(first))
            longest += size // len(first)
            longest += sum(pc.max(lengths).as_py() or 0 for lengths, _ in _dictionaries(first))
        trial.close()
        yield from opened().iter_batches(_fitting(longest), [number], use_threads=False)


def _fitting(row_size: int) -> int:
    return max(1, min(_BATCH_ROWS, MAX_ROW_SIZE // (row_size + 1)))


def _check_rows(size: int, rows: int) -> None:
    if size > max(1, rows) * MAX_ROW_SIZE:
        raise BadData(f"it has a row that is larger than the limit of {MAX_ROW_SIZE // 2**20} MiB.")


def _size(batch: pa.RecordBatch) -> int:
    """Its bytes once each row has its own copy of what rows share."""
    copies = sum(pc.sum(lengths.take(uses)).as_py() or 0 for lengths, uses in _dictionaries(batch))
    leaves = (leaf for column in batch.columns for leaf in _leaves(column))
    return copies + sum(max(len(leaf), 0 if _shares_texts(leaf) else leaf.nbytes) for leaf in leaves)


def _dictionaries(batch: pa.RecordBatch) -> Iterator[tuple[pa.Array, pa.Array]]:
    """The lengths of each dictionary's texts, and the indices of those that the rows use."""
    for column in batch.columns:
        for leaf in filter(_shares_texts, _leaves(column)):
            yield pc.binary_length(leaf.dictionary), leaf.indices


def _shares_texts(array: pa.Array) -> bool:
    texts = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    return pa.types.is_dictionary(array.type) and array.type.value_type in texts


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if not array.type.num_fields or pa.types.is_union(array.type):
        yield array
    else:
        for child in array.flatten() if pa.types.is_struct(array.type) else [array.values]:
            yield from _leaves(child)


def _rows(batch: pa.RecordBatch) -> Iterator[Row]:
    respell = _respelling(pa.struct(batch.schema))
    for start in range(0, len(batch), _BATCH_ROWS):
        rows = batch.slice(start, _BATCH_ROWS).to_pylist(maps_as_pydicts="strict")
        yield from map(respell, rows) if respell else rows


def _respelling(kind: pa.DataType) -> Callable[[Any], Any] | None:
    """What gives each float in a value of this type its shortest text; None if the type has no floats."""
    if pa.types.is_floating(kind):
        stored = np.dtype(f"float{kind.bit_width}").type
        return lambda number: number if number is None else _shortest(stored(number))
    if pa.types.is_struct(kind):
        own = {field.name: respell for field in kind if (respell := _respelling(field.type))}
        return (lambda row: row and row | {name: own[name](row[name]) for name in own}) if own else None
    if pa.types.is_map(kind):
        item = _respelling(kind.item_type)
        return item and (lambda pairs: pairs and {key: item(value) for key, value in pairs.items()})
    inner = _respelling(kind.value_type) if hasattr(kind, "value_type") else None
    if pa.types.is_dictionary(kind):
        return inner
    return inner and (lambda values: values and list(map(inner, values)))


def _shortest(stored: np.floating[Any]) -> float:
    number = float(str(stored))  # numpy prints the fewest digits that the type needs
    return TypedFloat(repr(number).removesuffix(".0")) if number.is_integer() else number
