"""Turns a path, a glob or an hf:// address into files on this machine."""

from __future__ import annotations

import glob
import math
import os
import re
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from rltui_engine.data.cache import recall, remember
from rltui_engine.data.formats import EXTENSIONS, extension
from rltui_engine.data.saved_dataset import saved_files
from rltui_engine.files import matching_paths
from rltui_engine.findings import Refusal, refuse
from rltui_engine.models.hub import Repository, snapshots_before

_HUB_ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/[^/]+/[^/]+|[^/]+))?(?:/(.*))?")
# Ends an address in which * also matches /, as it did for the runs of release 2b98d44.
_ACROSS_FOLDERS = "#fnmatch"


def locate(source: str, key: str) -> list[str]:
    if "://" in source:
        return _hub_files(source, key)
    if os.path.isdir(source):
        if files := saved_files(Path(source), key):
            return files
        names = sorted(name for name in glob.glob("*", root_dir=source) if extension(name) in EXTENSIONS)
        example = f", such as {source}/*{extension(names[0])}" if names else ""
        raise refuse("data-missing", f"{source} is a folder. Name its files or a glob{example}.", key)
    if os.path.isfile(source):
        return [source]
    if os.path.exists(source):
        raise refuse("data-missing", f"{source} is a pipe or a device. Save the rows to a file.", key)
    if files := [path for path in matching_paths(source) if os.path.isfile(path)]:
        return sorted(files, key=_natural)
    raise _no_such_file(source, key)


def pinned_source(source: str, key: str, until: float = math.inf) -> str:
    """A hub address with the commit that the cache had for it at a time. Other sources stay as they are."""
    if _HUB_ADDRESS.fullmatch(source):
        repository, path = _parse(source, key)
        if (snapshot := repository.cached_snapshot()) and (earlier := snapshots_before(snapshot, until)):
            return f"hf://datasets/{repository.name}@{earlier[0].name}/{path}"
    return source


def as_first_matched(source: str) -> str:
    """A source of a run of release 2b98d44, written so that it names the same files now."""
    return source + _ACROSS_FOLDERS if _HUB_ADDRESS.fullmatch(source) and glob.has_magic(source) else source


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


def _parse(source: str, key: str) -> tuple[Repository, str]:
    address = _HUB_ADDRESS.fullmatch(source)
    if not address:
        message = f"Can't read {source}: the only addresses known are hf://datasets/OWNER/NAME/PATH."
        raise refuse("data-missing", message, key)
    name, revision, path = address.groups("")
    return Repository("dataset", name, unquote(revision) or None, key), path


def _hub_files(source: str, key: str) -> list[str]:
    """The cached commit comes first, so that all sources in one data set see the same version of it."""
    repository, path = _parse(source, key)
    if snapshot := repository.cached_snapshot():
        if path and os.path.isfile(snapshot / path):
            return [str(snapshot / path)]
        files = [str(snapshot / file) for file in _matching(_known_files(snapshot, path), path)]
        if files and all(map(os.path.isfile, files)):
            return files
        try:
            return _download(repository.at(snapshot), path, source)
        except Refusal as refusal:
            if refusal.findings[0].code.startswith("hub-"):  # the branch would fare no better
                raise
    return _download(repository, path, source)


def _download(repository: Repository, path: str, source: str) -> list[str]:
    listing = repository.list_files()
    if not (wanted := _matching(listing, path)):
        raise _no_such_hub_file(listing, path, source, repository.key)
    snapshot = repository.download(wanted)
    remember(f"hub-listing {snapshot}", "\n".join(listing).encode())
    return [str(snapshot / file) for file in wanted]


def _known_files(snapshot: Path, path: str) -> list[str]:
    """Only the hub knows all that a glob matches, so each download leaves a note of its listing."""
    note = recall(f"hub-listing {snapshot}")
    if not note and ("**" not in path or path.endswith(_ACROSS_FOLDERS)):
        note = recall(f"hub-files {snapshot} {path.removesuffix(_ACROSS_FOLDERS)}")  # as 2b98d44 noted them
    return [file.removeprefix(f"{snapshot}/") for file in (note or b"").decode().splitlines()]


def _data_files(listing: list[str]) -> list[str]:
    return sorted((file for file in listing if extension(file) in EXTENSIONS), key=_natural)


def _matching(listing: list[str], path: str) -> list[str]:
    pattern = path.removesuffix(_ACROSS_FOLDERS)
    if pattern in (files := _data_files(listing)):
        return [pattern]
    if pattern != path:
        return [file for file in files if fnmatchcase(file, pattern)]
    return [file for file in files if _glob_matches(file.split("/"), pattern.split("/"))]


def _glob_matches(names: list[str], patterns: list[str]) -> bool:
    """As `glob` on a disk: only ** crosses folders, and no wildcard matches a leading dot."""
    if not (names and patterns):
        return not names and not patterns
    name, pattern = names[0], patterns[0]
    is_visible = pattern.startswith(".") or not name.startswith(".")
    if pattern == "**":
        rest = patterns[1:] or ["*"]
        return _glob_matches(names, rest) or (is_visible and _glob_matches(names[1:], patterns))
    is_match = name == pattern or (is_visible and fnmatchcase(name, pattern))
    return is_match and _glob_matches(names[1:], patterns[1:])


def _no_such_hub_file(listing: list[str], path: str, source: str, key: str) -> Refusal:
    folder, slash, name = path.rpartition("/")
    deeper = f"{folder}{slash}**/{name}"
    if files := _matching(listing, deeper):
        advice = f"To look in subfolders too, write {source.removesuffix(path)}{deeper}, which matches"
    else:
        advice, files = "End it with a file or a glob; the data set has", _data_files(listing)
    listed = ", ".join(files[:12]) + (f" and {len(files) - 12} more" if len(files) > 12 else "")
    return refuse("data-missing", f"{source} names no file. {advice} {listed or 'none'}.", key)
