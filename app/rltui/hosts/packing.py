"""Decides which of a config's files travel to a host."""

from __future__ import annotations

import ast
import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rltui.hosts.cargo import LIMIT_BYTES, PARCEL_NAME, Cargo, Item, file_hash
from rltui_engine.config.schema import SETTINGS
from rltui_engine.findings import Refusal, refuse


def pack(values: Mapping[str, Any], host: str) -> Cargo:
    """Reads the files to hash them, and sends nothing."""
    return Cargo(host, os.path.expanduser("~"), [_with_files(item) for item in _paths(values)])


def _paths(values: Mapping[str, Any]) -> Iterator[Item]:
    for key, value in values.items():
        setting = SETTINGS[key]
        if setting.path is None or value is None:
            continue
        for index, text in enumerate(value) if setting.is_list else [(None, value)]:
            # Loading made every path absolute. A parcel's path, as in a cloned run, is the host's already.
            if not text.startswith("/") or PARCEL_NAME.search(text):
                continue
            if setting.path == "reward" and ":" in os.path.basename(text):
                path, _, function = text.rpartition(":")
                yield Item(key, index, path, "travels", f":{function}")
            elif setting.path == "model":
                yield Item(key, index, text, "model")
            elif setting.path == "file":
                yield Item(key, index, text, "output")
            elif setting.path != "template" or "{" not in text:
                yield Item(key, index, text, "travels")


def _with_files(item: Item) -> Item:
    if item.fate == "model" and not os.path.isdir(item.path):
        return replace(item, fate="not-here", problem=f"There is no folder {item.path}.")
    if item.fate != "travels":
        return item
    try:
        stats = {path: os.stat(path) for path in _files_of(item)}
        size = sum(stat.st_size for stat in stats.values())
        if size > LIMIT_BYTES:
            return replace(item, fate="too-large", size=size)
        files = {path: _hash(path, stat.st_size, stat.st_ctime_ns) for path, stat in stats.items()}
    except Refusal as refusal:
        return replace(item, fate="not-here", problem=str(refusal))
    except OSError as problem:
        cause = f"Can't read {problem.filename or item.path}: {problem.strerror}."
        return replace(item, fate="not-here", problem=cause)
    return replace(item, size=size, files=files)


def _files_of(item: Item) -> list[str]:
    kind = SETTINGS[item.key].path
    if kind == "source":
        return _data_files(item)
    if not os.path.isfile(item.path):
        raise refuse("file-missing", f"There is no file {item.path}.")
    return _with_imports(Path(item.path)) if kind == "reward" else [item.path]


def _data_files(item: Item) -> list[str]:
    """A glob or a slip of the hand must not send what isn't data."""
    from rltui_engine.data.formats import EXTENSIONS, extension
    from rltui_engine.data.locate import locate

    files = locate(item.path, item.key)
    for path in files:
        if extension(path) not in (*EXTENSIONS, ".tab", ".txt"):
            raise refuse("not-data", f"{path} is not sent: data files end in {', '.join(EXTENSIONS)}.")
    return files


def _with_imports(reward: Path) -> list[str]:
    """A reward file, and the modules in its own folder that it imports, directly or not."""
    found = [reward]
    for file in found:
        for name in _imported_names(file, reward.parent):
            base = reward.parent.joinpath(*name)
            for module in (base.with_name(base.name + ".py"), base / "__init__.py"):
                if module not in found and os.path.isfile(module):
                    found.append(module)
    return [str(file) for file in found]


def _imported_names(file: Path, root: Path) -> Iterator[tuple[str, ...]]:
    """Each import's dotted name from `root`, and the packages above it."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return  # the check reports it, from the host
    package = file.parent.relative_to(root).parts
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package):
            start = package[: len(package) - node.level + 1] if node.level else ()
            start += tuple(node.module.split(".")) if node.module else ()
            names = [(*start, alias.name) for alias in node.names]
        else:
            continue
        yield from (name[:length] for name in names for length in range(1, len(name) + 1))


@functools.lru_cache(maxsize=4096)
def _hash(path: str, size: int, changed_ns: int) -> str:
    """Size and time are here as the cache's key: the editor packs the same files again and again."""
    return file_hash(path)
