"""Finding files by a glob, and writing them so that a crash leaves the old content or the new."""

from __future__ import annotations

import glob
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def matching_paths(pattern: str) -> list[str]:
    """What a glob matches. As much of it as exists is taken as written, so a folder may be named `a[1]`."""
    root = next((each for each in (Path(pattern), *Path(pattern).parents) if os.path.exists(each)), Path())
    return glob.glob(str(glob.escape(str(root)) / Path(pattern).relative_to(root)), recursive=True)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Gives a path to write to, which then replaces `path`. If `durable`, it outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield draft
        if durable:
            with draft.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, text: str, *, durable: bool = True, private: bool = False) -> None:
    with replacing(path, durable=durable) as draft:
        draft.touch(0o600 if private else 0o666)
        draft.write_text(text, encoding="utf-8")


def file_hash(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def link_file(source: Path | str, target: Path | str) -> None:
    """A second name for a file that never changes."""
    try:
        os.link(source, target)
    except OSError:  # some network file systems have no hard links
        shutil.copyfile(source, target)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        pass  # some network file systems can't sync a folder
    finally:
        os.close(descriptor)
