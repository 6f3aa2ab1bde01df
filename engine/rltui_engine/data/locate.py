"""Turns a path, a glob or an hf:// address into files on this machine."""

from __future__ import annotations

import glob
import os
import re
from difflib import get_close_matches
from fnmatch import fnmatchcase
from urllib.parse import unquote

from rltui_engine.data.cache import recall, remember
from rltui_engine.data.formats import EXTENSIONS, extension
from rltui_engine.findings import Refusal, refuse
from rltui_engine.models.hub import Repository

_HUB_ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/convert/parquet|[^/]+))?(?:/(.*))?")


def locate(source: str, key: str) -> list[str]:
    if "://" in source:
        return _hub_files(source, key)
    if os.path.isdir(source):
        names = sorted(name for name in glob.glob("*", root_dir=source) if extension(name) in EXTENSIONS)
        example = f", such as {source}/*{extension(names[0])}" if names else ""
        raise refuse("data-missing", f"{source} is a folder. Name its files or a glob{example}.", key)
    if os.path.isfile(source):
        return [source]
    if os.path.exists(source):
        raise refuse("data-missing", f"{source} is a pipe or a device. Save the rows to a file.", key)
    if files := [path for path in glob.glob(source, recursive=True) if os.path.isfile(path)]:
        return sorted(files, key=_natural)
    raise _no_such_file(source, key)


def _natural(path: str) -> list[str]:
    """Puts part-2 before part-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def _no_such_file(source: str, key: str) -> Refusal:
    folder, name = os.path.split(source)
    message = f"No file matches {source}." if re.search(r"[*?]", source) else f"There is no file {source}."
    if similar := get_close_matches(name, glob.glob("*", root_dir=folder or None), n=1):
        message += f" Did you mean {similar[0]}?"
    elif not extension(source):
        message += " A data set on the hub is written hf://datasets/OWNER/NAME/PATH."
    return refuse("data-missing", message, key)


def _hub_files(source: str, key: str) -> list[str]:
    address = _HUB_ADDRESS.fullmatch(source)
    if not address:
        message = f"Can't read {source}: the only addresses known are hf://datasets/OWNER/NAME/PATH."
        raise refuse("data-missing", message, key)
    name, revision, path = address.groups("")
    repository = Repository("dataset", name, unquote(revision) or None, key)
    snapshot = repository.cached_snapshot()
    if snapshot and path and os.path.isfile(snapshot / path):
        return [str(snapshot / path)]
    # Only the hub knows all that a glob matches, so each complete download leaves a note of it.
    note = f"hub-files {snapshot} {path}"
    files = (recall(note) or b"").decode().splitlines()
    if not files or not all(map(os.path.isfile, files)):
        wanted = _matching(repository.list_files(), path, source, key)
        snapshot = repository.download(wanted)
        files = [str(snapshot / file) for file in wanted]
        remember(f"hub-files {repository.cached_snapshot()} {path}", "\n".join(files).encode())
    return files


def _matching(files: list[str], path: str, source: str, key: str) -> list[str]:
    data = sorted((file for file in files if extension(file) in EXTENSIONS), key=_natural)
    if found := [file for file in data if file == path or fnmatchcase(file, path)]:
        return found
    listed = ", ".join(data[:12]) + (f" and {len(data) - 12} more" if len(data) > 12 else "")
    message = f"{source} names no file. End it with a file or a glob; the data set has {listed or 'none'}."
    raise refuse("data-missing", message, key)
