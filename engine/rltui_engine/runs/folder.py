"""A run's folder: its files, and the lock that says whether its driver lives."""

from __future__ import annotations

import difflib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec

from rltui_engine.findings import Refusal, refuse, suggest
from rltui_engine.home import rltui_home
from rltui_engine.records import decode
from rltui_engine.runs.info import RunInfo, parse_info

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Config

EVENTS_FILE = "events.jsonl"
INFO_FILE = "run.json"
LOCK_FILE = "lock"
CONFIG_FILE = "config.yaml"
REQUESTED_FILE = "requested.yaml"
DRIVER_LOG = "logs/driver.log"
LOCK_VARIABLE = "RLTUI_LOCK_FD"
LONGEST_NAME = 100
JOB_PREFIX = "jobs/"  # no run's name has a slash


class DriverInfo(msgspec.Struct):
    """What the lock file holds."""

    pid: int
    host: str


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.point_at(path)

    def point_at(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        self.name = self.path.name
        self.events = self.path / EVENTS_FILE
        self.logs = self.path / "logs"
        self.samples = self.path / "samples"
        self.lock = self.path / LOCK_FILE

    def __repr__(self) -> str:
        return f"RunFolder({str(self.path)!r})"

    def info(self) -> RunInfo:
        """run.json. Refuses a folder that a newer rltui wrote."""
        return parse_info(self.name, self.read(INFO_FILE))

    def config(self) -> Config:
        """What the engine runs: every `auto` is resolved."""
        self.info()
        return parse_settings(self.name, CONFIG_FILE, self.read(CONFIG_FILE)).config

    def requested(self) -> Draft:
        """What the user asked for, with its `auto`s."""
        source = self.info().source or self.name
        draft = parse_settings(self.name, REQUESTED_FILE, self.read(REQUESTED_FILE))
        draft.source = source
        return draft

    def read(self, path: str, offset: int = 0, limit: int = -1) -> bytes:
        """Part of a file, empty if it isn't there. A negative offset is from the end."""
        try:
            with (self.path / path).open("rb") as file:
                file.seek(offset if offset >= 0 else max(0, file.seek(0, os.SEEK_END) + offset))
                return file.read(limit)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return b""

    def events_size(self) -> int:
        try:
            return self.events.stat().st_size
        except FileNotFoundError:
            return 0

    def launched(self) -> float:
        """When the run was last started or resumed."""
        try:
            return self.info().launches[-1].time
        except (OSError, Refusal, IndexError):
            return self.path.stat().st_mtime if self.path.exists() else 0.0

    def code(self, launch: int) -> Path:
        """The copies of users' code that a launch runs. Launches count from 1."""
        return self.path / "code" / str(launch)

    def is_copy(self) -> bool:
        """Whether the last launch ran in another folder, which may still use the same checkpoint.dir."""
        info = self.info()
        if info.last_launch.inode is None:  # the first release recorded only the name
            return info.name not in ("", self.name)
        return info.last_launch.inode != self.path.stat().st_ino

    def is_live(self) -> bool:
        try:
            with self.lock.open("rb") as file:
                return not _try_lock(file, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def hold_lock(self) -> IO[bytes]:
        """The run is live until the returned file, and every copy of its descriptor, is closed."""
        file = self.lock.open("a+b", buffering=0)
        deadline = time.monotonic() + 5
        # A viewer asking `is_live` holds the lock for an instant; only a driver holds it exclusively.
        while not _try_lock(file, fcntl.LOCK_EX):
            if self.is_live() or time.monotonic() > deadline:
                file.close()
                raise refuse(
                    "run-is-live",
                    f"{self.name} is running. Watch it with {suggest('attach', self.name)}, "
                    f"or end it first with {suggest('stop', self.name)}.",
                )
            time.sleep(0.005)
        file.truncate(0)
        return file

    def driver(self) -> DriverInfo | None:
        """The newest driver, once it has started."""
        try:
            return decode(self.read(self.lock.name), DriverInfo)
        except ValueError:
            return None


def _try_lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def parse_settings(run: str, file: str, data: bytes) -> Draft:
    from rltui_engine.config.loading import load_text

    if not data.strip():
        raise refuse("run-damaged", f"{run} has no {file}, so its settings are unknown. Start a new run.")
    draft = load_text(data.decode(errors="replace"), f"{file} of {run}", Path("/"))
    if draft.findings:
        raise Refusal(*draft.findings)
    draft.origins.clear()
    return draft


def runs_folder() -> Path:
    return rltui_home() / "runs"


def run_names() -> list[str]:
    try:
        return [entry.name for entry in os.scandir(runs_folder()) if entry.name[0] != "." and entry.is_dir()]
    except FileNotFoundError:
        return []


def all_runs() -> Iterator[RunFolder]:
    root = runs_folder()
    return (RunFolder(root / name) for name in run_names())


def check_name(name: str) -> None:
    if name == "last":
        raise refuse("bad-run-name", "`last` always means the newest run. Choose another --name.")
    if not re.fullmatch(r"\w[\w.+@=,-]*", name) or len(name.encode()) > LONGEST_NAME:
        raise refuse(
            "bad-run-name",
            f"{name!r} can't name a run. Use up to {LONGEST_NAME} letters, digits, dots, dashes and "
            "underscores, and start with a letter or digit.",
        )


def find_folder(text: str) -> RunFolder:
    """That of a run, or of a `generate` or `eval` job."""
    if not text.startswith(JOB_PREFIX):
        return find_run(text)
    check_name(text.removeprefix(JOB_PREFIX))
    return RunFolder(rltui_home() / text)


def find_run(text: str) -> RunFolder:
    """The run that a name, a unique prefix or `last` means. It is never outside the runs folder."""
    if re.fullmatch("[^./][^/]*", text) and os.path.isdir(path := runs_folder() / text):
        return RunFolder(path)  # without listing the others, as a viewer asks at every poll
    runs = {folder.name: folder for folder in all_runs()}
    if not runs:
        raise refuse(
            "run-not-found", f"There are no runs in {runs_folder()}. Try {suggest('run quickstart')}."
        )
    if text == "last":
        return max(runs.values(), key=RunFolder.launched)
    matches = sorted(name for name in runs if text and name.startswith(text))
    if len(matches) == 1:
        return runs[matches[0]]
    if matches:
        listed = ", ".join(matches[:6]) + (", …" if len(matches) > 6 else "")
        raise refuse("run-ambiguous", f"{len(matches)} runs start with {text}: {listed}. Type more of one.")
    nearest = difflib.get_close_matches(text, runs, n=1)
    advice = f"Did you mean {nearest[0]}?" if nearest else f"{suggest('runs')} lists the runs."
    raise refuse("run-not-found", f"No run is called {text!r}. {advice}")
