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
            findings += _about(item, path, cargo)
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


def _about(item: Item, path: str, cargo: Cargo) -> list[Finding]:
    host = cargo.host
    if item.fate == "output":
        return []
    if not _exists(path):
        return [error("not-on-host", _why_missing(item, path, cargo), item.key)]
    if item.fate != "too-large":
        return []
    if os.path.isfile(path) and os.path.getsize(path) != item.size:
        message = f"{path} on {host} differs in size from your {item.path}, which is too large to send."
        return [warning("differs-on-host", f"{message} {_copying(item, path, cargo)}", item.key)]
    return [note("used-on-host", f"{_too_large(item)}, so the run reads {path} on {host}.", item.key)]


def _why_missing(item: Item, path: str, cargo: Cargo) -> str:
    if item.fate == "not-here":
        return f"{item.problem} Nor does {cargo.host} have {'it' if path == item.path else path}."
    why = "Model folders are not sent" if item.fate == "model" else _too_large(item)
    return f"{why}, and {cargo.host} has no {path}. {_copying(item, path, cargo)}"


def _too_large(item: Item) -> str:
    return f"{item.path} is {item.size / 2**20:,.0f} MiB, over the {LIMIT_BYTES >> 20} MiB that rltui sends"


def _copying(item: Item, path: str, cargo: Cargo) -> str:
    """With -R, rsync makes the folders after `/./`, and the remote side needs no quoting."""
    source, destination = item.path, f"{cargo.host}:/"
    while glob.has_magic(source):
        source = os.path.dirname(source)
    if path != item.path:
        source, destination = f"{cargo.home}/./{os.path.relpath(source, cargo.home)}", f"{cargo.host}:"
    return f"Copy it there: `{shlex.join(['rsync', '-rLR', source, destination])}`."
