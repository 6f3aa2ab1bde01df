"""Responses so far, kept beside the output file, so that an interrupted generation can go on."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rltui_engine.config.schema import Config
from rltui_engine.data.dataset import Dataset
from rltui_engine.findings import refuse
from rltui_engine.models.files import cached_commit
from rltui_engine.samples import Sampling

FORMAT = 1


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.partial")


def basis_of(config: Config, dataset: Dataset, checkpoint: str | None) -> dict[str, str]:
    """What decides the responses. The backend and the number of workers may change between sittings."""
    data = config.data
    parts: dict[str, object] = {
        # The None keeps the hash of the first release, which had a branch's name there and no commit.
        "model": (config.model.name, None, checkpoint and os.stat(checkpoint).st_mtime_ns),
        "model's commit": cached_commit(config.model),
        "data": [source.rows.fingerprint for source in dataset.sources],
        "prompts": (data.prompt_column, data.prompt_template, data.system_prompt, len(dataset)),
        "chat template": (config.model.chat_template, config.model.chat_template_args),
        "sampling": (Sampling.for_eval(config), config.eval.samples, config.seed),
    }
    if config.model.adapter:  # and only then, so that earlier journals still match
        parts["model"] = (parts["model"], config.model.adapter)
    if dataset.dialogue:
        parts["environment"] = (config.environment, dataset.dialogue.fingerprint)
    return {name: hashlib.sha256(ascii(part).encode()).hexdigest()[:16] for name, part in parts.items()}


class Journal:
    """A header line, then one line of responses for each row. It is locked while it is open."""

    def __init__(self, output: Path, basis: dict[str, str]) -> None:
        self.path = journal_path(output)
        self.rows = 0
        self._basis = basis
        self._header = {"format": FORMAT, "basis": basis}

    def __enter__(self) -> Journal:
        try:
            self._file = self.path.open("a+b")
        except OSError as problem:
            raise refuse(
                "output-unwritable", f"Can't write in {self.path.parent}: {problem.strerror}."
            ) from None
        try:
            self._lock()
            self._recover()
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if not self.rows:
            self.path.unlink(missing_ok=True)
        self._file.close()

    def append(self, rows: Sequence[list[Any]]) -> None:
        self._write(*rows)
        self.rows += len(rows)

    def __iter__(self) -> Iterator[list[Any]]:
        with self.path.open("rb") as file:
            file.readline()
            yield from map(json.loads, file)

    def _write(self, *lines: object) -> None:
        self._file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
        self._file.flush()
        os.fsync(self._file.fileno())

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another `rltui generate` is writing {self.path}. Wait, or use another --output."
            raise refuse("output-busy", message) from None

    def _recover(self) -> None:
        """Counts the whole lines, and cuts off what a crash left after them."""
        self._file.seek(0)
        first = self._file.readline()
        if not first:
            self._write(self._header)
            return
        header, end = _parsed(first), len(first)
        for line in self._file:
            if not isinstance(_parsed(line), list):
                break
            self.rows, end = self.rows + 1, end + len(line)
        if not (isinstance(header, dict) and header.get("format") == FORMAT):
            message = f"{self.path} is in the way, and not from this rltui. Move it, or use another --output."
            raise refuse("output-partial", message)
        theirs = header.get("basis", {})
        changed = [name for name, own in self._basis.items() if own != theirs.get(name, own)]
        if self.rows and changed:
            message = (
                f"{self.path} holds {self.rows:,} rows of a stopped generation that differs in its "
                f"{' and '.join(changed)}. Repeat that command to finish it, "
                "or delete the file to start again."
            )
            raise refuse("output-partial", message)
        self._file.truncate(end if self.rows else 0)
        if not self.rows:
            self._write(self._header)


def _parsed(line: bytes) -> object:
    try:
        return json.loads(line) if line.endswith(b"\n") else None
    except ValueError:
        return None
