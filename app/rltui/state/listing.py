"""The runs of every host that has some. A host that doesn't answer shows what it last said."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from rltui.hosts.base import LOCAL
from rltui.stored import read_stored, store
from rltui_engine.findings import Refusal
from rltui_engine.home import cache_folder
from rltui_engine.records import from_json, to_json
from rltui_engine.runs.summary import RunSummary


class Listed(NamedTuple):
    host: str
    run: RunSummary
    is_offline: bool = False

    @property
    def identity(self) -> tuple[str, str]:
        return self.host, self.run.name

    @property
    def status(self) -> str:
        return "offline" if self.is_offline else self.run.status


@dataclass
class Listing:
    by_host: dict[str, list[RunSummary]] = field(default_factory=dict)
    answered: set[str] = field(default_factory=set)  # hosts whose runs are up to date
    problems: dict[str, Refusal] = field(default_factory=dict)
    search: str = ""
    marked: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def remembered(cls) -> Listing:
        listing = cls({LOCAL: []})
        for path in sorted(_folder().glob("*.json")):
            with contextlib.suppress(ValueError):
                if runs := from_json(read_stored(path).get("runs", []), list[RunSummary]):
                    listing.by_host[unquote(path.stem)] = runs
        return listing

    def take(self, host: str, runs: list[RunSummary]) -> None:
        if host != LOCAL and runs != self.by_host.get(host):
            store(_file(host), runs=to_json(runs))
        self.by_host[host] = runs
        self.answered.add(host)
        self.problems.pop(host, None)
        names = {each.name for each in runs}
        self.marked = [each for each in self.marked if each[0] != host or each[1] in names]

    def failed(self, host: str, problem: Refusal) -> None:
        self.answered.discard(host)
        self.problems[host] = problem

    def forget(self, host: str) -> None:
        self.take(host, [])
        del self.by_host[host]

    def rows(self) -> list[Listed]:
        """The runs that match the search: running and queued ones first, then the newest."""
        rows = [
            Listed(host, run, host not in self.answered)
            for host, runs in self.by_host.items()
            for run in runs
        ]
        rows.sort(key=lambda row: (row.status != "running", row.status != "queued", -row.run.launched))
        return list(filter(self._matches, rows)) if self.search else rows

    def _matches(self, row: Listed) -> bool:
        run = row.run
        text = " ".join((run.name, row.host, row.status, run.model, run.algorithm, *run.data, *run.overrides))
        return all(word in text.lower() for word in self.search.lower().split())

    def toggle_mark(self, row: Listed) -> None:
        if row.identity in self.marked:
            self.marked.remove(row.identity)
        else:
            self.marked.append(row.identity)

    def to_compare(self, current: Listed | None) -> list[tuple[str, str]]:
        """The marked runs; with only one, the run under the cursor is the other."""
        extra = [current.identity] if current and len(self.marked) < 2 else []
        return list(dict.fromkeys(self.marked + extra))


def _folder() -> Path:
    return cache_folder() / "listed-runs"


def _file(host: str) -> Path:
    return _folder() / f"{quote(host, safe='')}.json"
