"""Names a new run, and makes its folder whole or not at all."""

from __future__ import annotations

import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path

from rltui_engine.findings import Refusal, refuse, suggest
from rltui_engine.launch.driver_process import start_driver
from rltui_engine.launch.record import Plan
from rltui_engine.runs.folder import RunFolder, check_name, runs_folder

Fill = Callable[[RunFolder, str], None]  # writes the files of the run of that name into an empty folder


def default_names(source: str) -> Iterator[str]:
    stem = re.sub(r"[^\w.-]+", "-", re.sub(r"\.ya?ml$", "", Path(source).name), flags=re.ASCII)
    return numbered(f"{stem.strip('-.')[:60] or 'run'}-{time.strftime('%m%d-%H%M')}")


def numbered(base: str) -> Iterator[str]:
    return (base if number == 1 else f"{base}-{number}" for number in count(1))


def require_free(name: str | None) -> None:
    """Refuses a bad name before the slow check. None asks for a default one."""
    if name is not None:
        check_name(name)
        if (runs_folder() / name).exists():
            raise _name_taken(name)


def create(root: Path, names: Iterable[str], plan: Plan, fill: Fill) -> RunFolder:
    """Starts a run under the first of the names that is free."""
    try:
        for name in names:
            if not (root / name).exists() and (folder := _claim(root / name, plan, fill)):
                return folder
    except OSError as problem:
        cause = problem.strerror or problem
        message = f"Can't start a run in {root}: {cause}. RLTUI_HOME chooses another folder."
        raise refuse("home-unwritable", message) from None
    raise _name_taken(name)


def _claim(path: Path, plan: Plan, fill: Fill) -> RunFolder | None:
    """The folder gets its name only when it is whole and locked, by a rename that can't replace a run."""
    staging = RunFolder(path.with_name(f".new-{secrets.token_hex(4)}"))
    try:
        staging.path.mkdir(parents=True)
        with staging.hold_lock() as lock:
            fill(staging, path.name)
            try:
                staging.path.rename(path)
            except OSError:
                if path.exists():
                    return None
                raise
            start_driver(folder := RunFolder(path), lock, plan.gpus, plan.after)
            return folder
    finally:
        shutil.rmtree(staging.path, ignore_errors=True)


def _name_taken(name: str) -> Refusal:
    return refuse(
        "run-exists",
        f"A run called {name} already exists. Choose another --name, "
        f"go on with it by {suggest('resume', name)}, or delete it by {suggest('rm', name)}.",
    )
