"""Holds rows compactly: a million dicts would take gigabytes, so they are pickled and spill to disk."""

from __future__ import annotations

import hashlib
import pickle
import tempfile
import threading
import weakref
from array import array
from typing import Any

from rltui_engine.data.table import MAX_NESTING, MAX_ROW_SIZE, TOO_DEEP, TOO_LARGE, BadData, Row

_IN_MEMORY = 64 * 2**20


class RowStore:
    """Append every row first, then read them in any order, from any thread."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("Q", [0])
        self._digest = hashlib.sha256()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, row: Row) -> None:
        if _nests_deeper(row, MAX_NESTING):
            raise BadData(TOO_DEEP)
        packed = pickle.dumps(row)
        if len(packed) > MAX_ROW_SIZE:
            raise BadData(TOO_LARGE)
        try:
            self._file.write(packed)
        except OSError as problem:
            cause = (
                f"can't hold the rows in {tempfile.gettempdir()}: {problem.strerror}. Set TMPDIR elsewhere."
            )
            raise BadData(cause) from None
        self._offsets.append(self._offsets[-1] + len(packed))
        self._digest.update(packed)

    def __getitem__(self, index: int) -> Row:
        start, end = self._offsets[index], self._offsets[index + 1]
        with self._lock:
            self._file.seek(start)
            return pickle.loads(self._file.read(end - start))

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()


def _nests_deeper(value: dict[str, Any] | list[Any], levels: int) -> bool:
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, (dict, list)) and (levels == 1 or _nests_deeper(child, levels - 1)):
            return True
    return False
