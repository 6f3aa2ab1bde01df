"""On the host: points a config's paths at the files here, and says which are missing."""

from __future__ import annotations

import glob
import os
import shlex
from collections.abc import Mapping
from typing import Any

from rltui.hosts.manifest import LIMIT_BYTES, ManifestEntry, UploadManifest
from rltui.hosts.store import FileStore
from rltui_engine.config.reward_entry import MODEL_PREFIX
from rltui_engine.config.schema import SETTINGS
from rltui_engine.files import matching_paths
from rltui_engine.findings import Finding, error, note, warning


def unpack(
    manifest: UploadManifest, values: Mapping[str, Any], store: FileStore
) -> tuple[dict[str, Any], list[Finding]]:
    """The settings of `values` that hold paths, with this machine's paths."""
    placed: dict[str, Any] = {}
    findings: list[Finding] = []
    for entry in manifest.items:
        if entry.action == "travels":
            path = store.bundle(entry.files) + entry.path
        else:
            path = path_here(entry.path, manifest.home, is_output=entry.action == "output")
            findings += _about(entry, path, manifest)
        if entry.index is None:
            placed[entry.key] = path + entry.tail
        else:
            items = placed.setdefault(entry.key, list(values[entry.key]))
            setting, item = SETTINGS[entry.key], items[entry.index]
            head = MODEL_PREFIX if setting.main_of(item).startswith(MODEL_PREFIX) else ""
            items[entry.index] = setting.with_main(item, head + path + entry.tail)
    return placed, findings


def path_here(path: str, their_home: str, is_output: bool = False) -> str:
    """Finds the user's path here. Their machine expanded `~`, so a path in that home may mean this home."""
    prefix = their_home.rstrip("/") + "/"
    is_here = os.path.isdir(their_home) if is_output else _exists(path)
    if is_here or prefix == "/" or not path.startswith(prefix):
        return path
    return os.path.join(os.path.expanduser("~"), path.removeprefix(prefix))


def _exists(path: str) -> bool:
    return bool(matching_paths(path))


def _about(entry: ManifestEntry, path: str, manifest: UploadManifest) -> list[Finding]:
    host = manifest.host
    if entry.action == "output":
        return []
    if not _exists(path):
        return [error("not-on-host", _why_missing(entry, path, manifest), entry.key)]
    if entry.action != "too-large":
        return []
    if os.path.isfile(path) and os.path.getsize(path) != entry.size:
        message = f"{path} on {host} differs in size from your {entry.path}, which is too large to send."
        return [warning("differs-on-host", f"{message} {_copying(entry, path, manifest)}", entry.key)]
    return [note("used-on-host", f"{_too_large(entry)}, so the run reads {path} on {host}.", entry.key)]


def _why_missing(entry: ManifestEntry, path: str, manifest: UploadManifest) -> str:
    if entry.action == "not-here":
        return f"{entry.problem} Nor does {manifest.host} have {'it' if path == entry.path else path}."
    why = "Model folders are not sent" if entry.action == "model" else _too_large(entry)
    return f"{why}, and {manifest.host} has no {path}. {_copying(entry, path, manifest)}"


def _too_large(entry: ManifestEntry) -> str:
    return f"{entry.path} is {entry.size / 2**20:,.0f} MiB, over the {LIMIT_BYTES >> 20} MiB that rltui sends"


def _copying(entry: ManifestEntry, path: str, manifest: UploadManifest) -> str:
    """How to copy a path. With -R, rsync makes the folders after `/./`, and the far side needs no quoting."""
    source, destination = entry.path, f"{manifest.host}:/"
    while glob.has_magic(source):
        source = os.path.dirname(source)
    if path != entry.path:
        source = f"{manifest.home}/./{os.path.relpath(source, manifest.home)}"
        destination = f"{manifest.host}:"
    return f"Copy it there: `{shlex.join(['rsync', '-rLR', source, destination])}`."
