"""Reads one entry of data.train or data.eval in full, so that a bad row is found before a run starts."""

from __future__ import annotations

import dataclasses
import os
import threading
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from rltui_engine.config.schema import DataConfig
from rltui_engine.data.columns import ABSENT, column_names, lookup
from rltui_engine.data.formats import open_table
from rltui_engine.data.layout import Layout, find_layout, known_columns, template_findings
from rltui_engine.data.locate import locate
from rltui_engine.data.store import RowStore
from rltui_engine.data.table import BadData, Row, Table
from rltui_engine.data.tasks import PREFIX, TASKS, Split, task_rows
from rltui_engine.findings import Finding, Refusal, refuse, warning

_ROWS_FOR_COLUMNS = 200
_SOURCES_KEPT = 8


@dataclass(frozen=True)
class Part:
    """One file of a source. Files may name their columns differently."""

    table: Table
    start: int  # the index of its first row in the source
    layout: Layout
    columns: list[str]

    @property
    def stem(self) -> str:
        """`test` for `data/test.jsonl.gz`, and a built-in task's name."""
        name = os.path.basename(self.table.name).removeprefix(PREFIX).removesuffix(".gz")
        return os.path.splitext(name)[0]


class Source:
    def __init__(self, name: str, key: str) -> None:
        self.name = name
        self.key = key
        self.rows = RowStore()
        self.parts: list[Part] = []
        self.findings: list[Finding] = []
        self.first_chat: int | None = None  # the first row whose prompt is messages
        self.lengths: dict[str, array[int]] = {}  # token counts, by tokenizer
        self._lines = array("Q")

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, index: int) -> Part:
        return self.parts[bisect_right(self.parts, index, key=lambda part: part.start) - 1]

    def place(self, index: int) -> str:
        return self.part(index).table.place(self._lines[index])

    def add(self, table: Table, data: DataConfig, needs_prompt: bool = True) -> None:
        try:
            if top := list(islice(table.rows, _ROWS_FOR_COLUMNS)):
                rows = [row for _, row in top]
                part = Part(table, len(self), find_layout(rows, data, needs_prompt), column_names(rows))
                if not self.parts:
                    self.findings += template_findings(part.layout, table.name, part.columns)
                self.parts.append(part)
                self._add_rows(part, chain(top, table.rows))
        except BadData as problem:
            raise refusal_for(problem, table, self.key) from None
        self.findings += [dataclasses.replace(finding, keys=(self.key,)) for finding in table.findings]

    def _add_rows(self, part: Part, rows: Iterator[tuple[int, Row]]) -> None:
        column, unanswered = part.layout.answer, array("Q")
        for line, row in rows:
            try:
                self.rows.append(row)  # first, since it refuses a row that is too large or deep
                conversation = part.layout.conversation(row)
                if column and conversation.answer is None:
                    if part.table.is_delimited and lookup(row, column) is ABSENT:
                        raise BadData(f"this row ends before the column {column!r}. Complete or delete it.")
                    unanswered.append(line)
                if conversation.is_chat and self.first_chat is None:
                    self.first_chat = len(self) - 1
            except BadData as problem:
                raise BadData(problem.cause, line) from None
            self._lines.append(line)
        if unanswered:
            others = f", nor have {len(unanswered) - 1:,} more" if len(unanswered) > 1 else ""
            message = f"{part.table.place(unanswered[0])}: this row has no answer in {column!r}{others}."
            self.findings.append(warning("answer-empty", message, self.key))


def refusal_for(problem: BadData, table: Table, key: str) -> Refusal:
    may_be_title = table.is_delimited and problem.code in ("column-missing", "template-constant")
    hint = " If that is a title, delete its line, so that the header comes first." if may_be_title else ""
    return refuse(problem.code, f"{table.place(problem.line)}: {problem.cause}{hint}", problem.key or key)


_recent: dict[tuple[object, ...], Source] = {}
_reading = threading.Lock()


def read_source(name: str, split: Split, data: DataConfig) -> Source:
    """Reads again only what has changed: the check and the editor ask for the same source many times."""
    key = f"data.{split}"
    files = [] if name.lower().startswith(PREFIX) else locate(name, key)
    stamps = [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(os.stat, files)]
    settings = (data.prompt_column, data.answer_column, data.prompt_template, data.system_prompt)
    identity = (name, split, *settings, *files, *stamps)
    with _reading:
        source = _recent.pop(identity, None) or _read(name, files, split, data)
        _recent[identity] = source
        for old in list(_recent)[:-_SOURCES_KEPT]:
            del _recent[old]
    return source


def _read(name: str, files: list[str], split: Split, data: DataConfig) -> Source:
    source = Source(name, f"data.{split}")
    if not files:
        # The column settings are for the user's files, which a built-in task may be mixed with.
        own_columns = dataclasses.replace(data, prompt_column="prompt", answer_column="answer")
        source.add(_task_table(name, split), own_columns)
    for file in files:
        source.add(open_table(file, known_columns(data)), data)
    if not len(source):
        raise refuse("data-empty", f"{name} has no rows.", source.key)
    return source


def _task_table(name: str, split: Split) -> Table:
    task = name.lower().removeprefix(PREFIX).strip().replace("-", "_")
    if task not in TASKS:
        known = ", ".join(PREFIX + task for task in TASKS)
        raise refuse("data-missing", f"There is no {name}. The built-in tasks are {known}.", f"data.{split}")
    return Table(name, enumerate(task_rows(task, split), 1), "row")
