"""The host's copies of the files that travelled, by content hash."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rltui.hosts.manifest import BUNDLE_NAME, STORE_FOLDER
from rltui_engine.files import file_hash, link_file
from rltui_engine.findings import refuse
from rltui_engine.home import rltui_home
from rltui_engine.runs.folder import CONFIG_FILE, REQUESTED_FILE, all_runs

UNUSED_SECONDS = 14 * 24 * 3600


class FileStore:
    """Keeps uploaded files for the runs that read and resume from them, so it is not a cache."""

    def __init__(self) -> None:
        self.root = rltui_home() / STORE_FOLDER
        self._blobs = self.root / "blobs"

    def wanted(self, hashes: Sequence[str]) -> dict[str, int]:
        """The files that aren't here in full, each with the number of bytes that are."""
        parts = {each: self._part(each) for each in hashes if not self._blob(each).exists()}
        return {each: part.stat().st_size if part.exists() else 0 for each, part in parts.items()}

    def put(self, content_hash: str, offset: int, content: bytes, is_last: bool) -> bool:
        """Writes a chunk. If the finished file isn't what the hash says, drops it and returns False."""
        blob, part = self._blob(content_hash), self._part(content_hash)
        if blob.exists():
            return True
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._blobs.mkdir(exist_ok=True)
        with open(os.open(part, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(content)
            if not is_last:
                return True
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):  # another viewer finished the same file
            if file_hash(part) == content_hash:
                part.replace(blob)
            else:
                part.unlink()
        return blob.exists()

    def bundle(self, files: Mapping[str, str]) -> str:
        """A folder that holds each file at its own full path."""
        name = hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:32]
        folder = self.root / name
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=self.root, prefix=".") as staging:
                for path, content_hash in files.items():
                    target = Path(staging, name, os.path.normpath(f"/{path}").lstrip("/"))
                    target.parent.mkdir(parents=True, exist_ok=True)
                    link_file(self._blob(content_hash), target)
                try:
                    Path(staging, name).rename(folder)
                except OSError:
                    if not folder.is_dir():
                        raise
        folder.touch()
        return str(folder)

    def with_original_paths(self, value: Any) -> Any:
        """An answer with the user's paths for those of the copies, which tracebacks and libraries name."""
        if isinstance(value, dict):
            return {key: self.with_original_paths(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.with_original_paths(item) for item in value]
        if isinstance(value, str) and f"/{STORE_FOLDER}/" in value:
            for bundle in map(str, self.root.glob("[0-9a-f]" * 32)):
                value = value.replace(bundle, "").replace(glob.escape(bundle), "")
        return value

    def tidy(self) -> None:
        """Deletes what no run names and no check has asked for in two weeks."""
        with contextlib.suppress(OSError):
            stale = time.time() - UNUSED_SECONDS
            old = {each for each in self.root.iterdir() if each.stat().st_mtime < stale} - {self._blobs}
            named = _bundles_of_runs() if old else set()
            for folder in old:
                if folder.name not in named:
                    shutil.rmtree(folder)
            for blob in self._blobs.iterdir():
                if blob.stat().st_nlink == 1 and blob.stat().st_mtime < stale:
                    blob.unlink()

    def _blob(self, content_hash: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", content_hash):
            raise refuse("bad-request", f"{content_hash!r} is not a SHA-256 hash.")
        return self._blobs / content_hash

    def _part(self, content_hash: str) -> Path:
        return self._blob(content_hash).with_suffix(".part")


def _bundles_of_runs() -> set[str]:
    texts = (run.read(file) for run in all_runs() for file in (REQUESTED_FILE, CONFIG_FILE))
    return {name for text in texts for name in BUNDLE_NAME.findall(text.decode(errors="replace"))}
