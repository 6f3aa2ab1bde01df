"""What a fork takes from its parent: a checkpoint, and the record up to it."""

from __future__ import annotations

import re
import secrets
import shutil
import time
from collections.abc import Iterator, Sequence

import msgspec

from rltui_engine.files import link_file
from rltui_engine.launch.inputs import CODE_KEPT
from rltui_engine.launch.record import Plan, with_overrides, write_record
from rltui_engine.records import decode, encode
from rltui_engine.runs.checkpoints import Checkpoint, CheckpointStore
from rltui_engine.runs.events import ForkedEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.info import RunInfo

_OF_THE_PARENT_ALONE = ("phase", "device", "checkpoint", "finished")


class _AnyEvent(msgspec.Struct):
    type: str
    step: int = 0


def write_fork(
    parent: RunFolder,
    start: Checkpoint | None,
    overrides: Sequence[str],
    plan: Plan,
    fork: RunFolder,
    name: str,
) -> None:
    """Without `start`, the fork begins where its parent did, and inherits only the settings."""
    theirs, step = parent.info(), start.step if start else 0
    info = RunInfo(name=name, id=secrets.token_hex(4), created=time.time(), source=theirs.source)
    info.overrides = with_overrides(theirs.overrides, overrides)
    info.parent, info.forked_at = parent.name, step
    if start:
        with fork.events.open("wb") as events:
            events.writelines(_events_until(parent, step))
        _link_samples(parent, fork, step)
    if any(each.code == CODE_KEPT for each in plan.findings):
        for copies in filter(
            lambda each: each.exists(), map(parent.code, range(1, len(theirs.launches) + 1))
        ):
            shutil.copytree(copies, fork.code(1), dirs_exist_ok=True)
    write_record(fork, info, plan)
    with fork.events.open("a") as log:
        log.write(encode(ForkedEvent(parent.name, step)) + "\n")
    if start:
        CheckpointStore(fork, plan.config).adopt(start)


def _events_until(run: RunFolder, step: int) -> Iterator[bytes]:
    """As they were written. Each `started` stays, so what a resume superseded is superseded here too."""
    if not run.events.exists():
        return
    with run.events.open("rb") as lines:
        for line in lines:
            try:
                event = decode(line, _AnyEvent)
            except ValueError:
                continue
            if event.step <= step and event.type not in _OF_THE_PARENT_ALONE and line.endswith(b"\n"):
                yield line


def _link_samples(parent: RunFolder, fork: RunFolder, step: int) -> None:
    for path in parent.samples.rglob("[!.]*"):
        number = re.search(r"[0-9]{6,}", path.name)
        if number and int(number[0]) <= step and path.is_file():
            target = fork.samples / path.relative_to(parent.samples)
            target.parent.mkdir(parents=True, exist_ok=True)
            link_file(path, target)
