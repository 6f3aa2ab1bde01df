"""Lists the runs. One that has ended is read once, and again only when its files have changed."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cache
from heapq import nlargest
from pathlib import Path

from rltui_engine.files import replace_file
from rltui_engine.home import cache_folder
from rltui_engine.records import decode, encode
from rltui_engine.runs.folder import EVENTS_FILE, INFO_FILE, LOCK_FILE, RunFolder, run_names, runs_folder
from rltui_engine.runs.summary import RunSummary, summarize

Stamp = tuple[int, ...]
Ended = dict[str, tuple[Stamp, RunSummary]]  # by name


def list_runs(most: int | None = None) -> list[RunSummary]:
    """Newest first. With `most`, only that many of those that changed last, which is quick however many."""
    return _listing(runs_folder().absolute(), cache_folder()).runs(most)


class _Listing:
    def __init__(self, root: Path, caches: Path) -> None:
        self._root = str(root)
        self._file = caches / "summaries" / hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
        # Another version of rltui may sum a run up otherwise.
        self._version = max(each.stat().st_mtime_ns for each in Path(__file__).parent.glob("*.py"))
        self._ended: Ended = {}
        with suppress(OSError, ValueError):
            version, ended = decode(self._file.read_bytes(), tuple[int, Ended])
            self._ended = ended if version == self._version else {}

    def runs(self, most: int | None) -> list[RunSummary]:
        stamps = {name: self._stamp(name) for name in run_names()}  # before reading, so no change is missed
        names = nlargest(most, stamps, key=lambda name: max(stamps[name])) if most else stamps
        ended = {name: known for name, known in self._ended.items() if known[0] == stamps.get(name)}
        summaries = []
        for name in names:
            summary = ended[name][1] if name in ended else summarize(RunFolder(f"{self._root}/{name}"))
            if name not in ended and summary.status in ("completed", "stopped", "failed"):
                ended[name] = stamps[name], summary
            summaries.append(summary)
        if ended != self._ended:
            self._ended = ended
            with suppress(OSError):  # a cache that can't be written only costs time
                replace_file(self._file, encode((self._version, ended)), durable=False, private=True)
        return sorted(summaries, key=lambda summary: (-summary.launched, summary.name))

    def _stamp(self, name: str) -> Stamp:
        """A launch changes all three files. The size covers a file system whose clock is coarse."""
        stamp: Stamp = ()
        for file in (EVENTS_FILE, INFO_FILE, LOCK_FILE):
            try:
                status = os.stat(f"{self._root}/{name}/{file}")
                stamp += status.st_mtime_ns, status.st_size
            except OSError:
                stamp += 0, 0
        return stamp


_listing = cache(_Listing)
