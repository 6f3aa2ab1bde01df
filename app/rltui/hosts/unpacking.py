"""On the host: points a config's paths at the files here, and says which are missing."""

from __future__ import annotations

import glob
import os
import shlex
from collections.abc import Mapping
from typing import Any

from rltui.hosts.cargo import LIMIT_BYTES, Cargo, Item
from rltui.hosts.store import FileStore
from rltui_engine.findings import Finding, error, note, warning


def unpack(cargo: Cargo, values: Mapping[str, Any], store: FileStore) -> tuple[dict[str, Any], list[Finding]]:
    """The settings of `values` that hold paths, with this machine's paths."""
    placed: dict[str, Any] = {}
    findings: list[Finding] = []
    for item in cargo.items:
        if item.fate == "travels":
            folder = store.parcel(item.files)
            path = (folder if item.path in item.files else glob.escape(folder)) + item.path
        else:
            path = path_here(item.path, cargo.home, is_output=item.fate == "output")
            findings += _about(item, path, cargo.host)
        if item.index is None:
            placed[item.key] = path + item.tail
        else:
            placed.setdefault(item.key, list(values[item.key]))[item.index] = path + item.tail
    return placed, findings


def path_here(path: str, their_home: str, is_output: bool = False) -> str:
    """`~` was expanded on the user's machine, so a path in that home that isn't here means this home."""
    prefix = their_home.rstrip("/") + "/"
    is_here = os.path.isdir(their_home) if is_output else _exists(path)
    if is_here or prefix == "/" or not path.startswith(prefix):
        return path
    return os.path.join(os.path.expanduser("~"), path.removeprefix(prefix))


def _exists(path: str) -> bool:
    return os.path.exists(path) or next(glob.iglob(path, recursive=True), None) is not None


def _about(item: Item, path: str, host: str) -> list[Finding]:
    if item.fate == "output":
        return []
    if not _exists(path):
        return [error("not-on-host", _why_missing(item, path, host), item.key)]
    if item.fate != "too-large":
        return []
    if os.path.isfile(path) and os.path.getsize(path) != item.size:
        message = f"{path} on {host} differs in size from your {item.path}, which is too large to send. "
        return [warning("differs-on-host", message + _copying(item, path, host), item.key)]
    return [note("used-on-host", f"{_too_large(item)}, so the run reads {path} on {host}.", item.key)]


def _why_missing(item: Item, path: str, host: str) -> str:
    if item.fate == "model":
        problem = f"Model folders are not sent, and {host} has no {path}. Name a hub model, or copy it there"
        return f"{problem}: {_rsync(item, path, host)}"
    if item.fate == "too-large":
        return f"{_too_large(item)}, and {host} has no {path}. {_copying(item, path, host)}"
    return f"{item.problem} {host} has no {'such path' if path == item.path else path} either."


def _too_large(item: Item) -> str:
    return f"{item.path} is {item.size / 2**20:,.0f} MiB, over the {LIMIT_BYTES >> 20} MiB that rltui sends"


def _copying(item: Item, path: str, host: str) -> str:
    return f"Copy it there: {_rsync(item, path, host)}"


def _rsync(item: Item, path: str, host: str) -> str:
    source = item.path
    while glob.has_magic(source):
        source, path = os.path.dirname(source), os.path.dirname(path)
    return shlex.join(["rsync", "-asL", "--mkpath", source, f"{host}:{os.path.dirname(path)}/"])
