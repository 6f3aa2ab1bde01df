"""Proves that every node sees the checkpoint folder. Otherwise shards would land on local disks, unseen."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rltui_engine.runs.failure import RunFailure

# A network file system may take a moment to show a new file.
APPEAR_SECONDS = 10


@contextmanager
def marker_in(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".probe-") as marker:
        yield folder / Path(marker.name).name


def appears(marker: Path) -> bool:
    deadline = time.monotonic() + APPEAR_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if marker.name in os.listdir(marker.parent):
                return True
        time.sleep(0.2)
    return False


def not_shared(folder: Path, addresses: list[str]) -> RunFailure:
    return RunFailure(
        "checkpoint-dir-not-shared",
        f"The workers on {', '.join(dict.fromkeys(addresses))} don't see what the driver writes to {folder}. "
        "Set checkpoint.dir to a folder that every node mounts at the same path.",
    )
