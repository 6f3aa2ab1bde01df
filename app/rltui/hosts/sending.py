"""Sends a config's files to a host, leaving out what it has."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import Any

from rltui.hosts import wire
from rltui.hosts.connection import Connection
from rltui_engine.findings import refuse

CHUNK_BYTES = 1 << 20  # other calls wait for at most one chunk


class Sender:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the cargo's JSON, from which the host finds each file."""
        from rltui.hosts.packing import pack

        cargo = pack(values, self._connection.name)
        paths = {content_hash: path for item in cargo.items for path, content_hash in item.files.items()}
        with self._lock:
            wanted = self._connection.call("wanted", hashes=list(paths)) if paths else {}
            for content_hash, offset in wanted.items():
                path = paths[content_hash]
                # What an earlier link left may be damaged, so a resumed file gets a second try.
                if not any(self._put(path, content_hash, start) for start in dict.fromkeys((offset, 0))):
                    raise refuse("file-changed", f"{path} changed while it was being sent. Try again.")
        return cargo.to_json()

    def _put(self, path: str, content_hash: str, offset: int) -> bool:
        while True:
            self._connection.report(f"sending {os.path.basename(path)!r} · {offset >> 20} MiB so far")
            content = _chunk(path, offset)
            is_last = len(content) < CHUNK_BYTES
            is_whole = self._connection.call(
                "put",
                content_hash=content_hash,
                offset=offset,
                content=wire.pack_bytes(content),
                is_last=is_last,
            )
            if is_last:
                return is_whole
            offset += len(content)


def _chunk(path: str, offset: int) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)
    except OSError as problem:
        raise refuse("file-unreadable", f"Can't read {path} to send it: {problem.strerror}.") from None
