"""Sends a config's files to a host, leaving out what it has."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from rltui.hosts.connection import Connection
from rltui.hosts.manifest import UploadManifest
from rltui.hosts.packing import pack
from rltui.hosts.service import PathCalls
from rltui_engine.findings import refuse

CHUNK_BYTES = 1 << 20  # other calls wait for at most one chunk


def send_files(connection: Connection, values: Mapping[str, Any]) -> UploadManifest:
    """Uploads the files that `values` name. The host finds each of them from the manifest."""
    manifest = pack(values, connection.name)
    paths = {content_hash: path for entry in manifest.items for path, content_hash in entry.files.items()}
    with connection.uploading:
        wanted = connection.call(PathCalls.wanted, list(paths)) if paths else {}
        for content_hash, offset in wanted.items():
            path = paths[content_hash]
            # What an earlier link left may be damaged, so a resumed file gets a second try.
            if not any(_put(connection, path, content_hash, start) for start in dict.fromkeys((offset, 0))):
                raise refuse("file-changed", f"{path} changed while it was being sent. Try again.")
    return manifest


def _put(connection: Connection, path: str, content_hash: str, offset: int) -> bool:
    while True:
        connection.report(f"sending {os.path.basename(path)!r} · {offset >> 20} MiB so far")
        content = _chunk(path, offset)
        is_last = len(content) < CHUNK_BYTES
        is_whole = connection.call(PathCalls.put, content_hash, offset, content, is_last)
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
