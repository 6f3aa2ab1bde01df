"""Decides which of a config's files travel to a host."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rltui.hosts.manifest import BUNDLE_NAME, LIMIT_BYTES, ManifestEntry, UploadManifest
from rltui_engine.config.code_name import CodeName
from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.config.schema import SETTINGS
from rltui_engine.files import file_hash
from rltui_engine.findings import Refusal, refuse
from rltui_engine.usercode.copies import with_imports


def pack(values: Mapping[str, Any], host: str) -> UploadManifest:
    """Lists the paths in `values`. It reads the files to hash them, and sends nothing."""
    return UploadManifest(host, os.path.expanduser("~"), [_with_files(entry) for entry in _paths(values)])


def sent_before(values: Mapping[str, Any], host: str) -> dict[str, Any]:
    """A run's settings that name copies on its host, with the originals that can be sent again instead."""

    def original(key: str, item: Any) -> Any:
        if not (bundle := BUNDLE_NAME.search(text := SETTINGS[key].main_of(item))):
            return item
        path = text[bundle.end() :]
        entries = pack({key: [path] if SETTINGS[key].is_list else path}, host).items
        travels = all(entry.action == "travels" for entry in entries)
        return SETTINGS[key].with_main(item, path) if travels else item

    originals = {
        key: [original(key, item) for item in value] if SETTINGS[key].is_list else original(key, value)
        for key, value in values.items()
        if value and SETTINGS[key].path
    }
    return {key: value for key, value in originals.items() if value != values[key]}


def _paths(values: Mapping[str, Any]) -> Iterator[ManifestEntry]:
    for key, value in values.items():
        setting = SETTINGS[key]
        if setting.path is None or value is None:
            continue
        for index, text in enumerate(map(setting.main_of, value)) if setting.is_list else [(None, value)]:
            if setting.path == "reward" and (model := RewardEntry(text).model).startswith("/"):
                yield ManifestEntry(key, index, model, "model")
            # Loading made every path absolute. A bundle's path, as in a cloned run, is the host's already.
            if not text.startswith("/") or BUNDLE_NAME.search(text):
                continue
            if setting.names_code and ":" in os.path.basename(text):
                name = CodeName(text)
                yield ManifestEntry(key, index, name.file, "travels", f":{name.attribute}")
            elif setting.path == "model":
                yield ManifestEntry(key, index, text, "model")
            elif setting.path == "file":
                yield ManifestEntry(key, index, text, "output")
            elif setting.path != "template" or "{" not in text:
                yield ManifestEntry(key, index, text, "travels")


def _with_files(entry: ManifestEntry) -> ManifestEntry:
    if entry.action == "model" and not os.path.isdir(entry.path):
        return replace(entry, action="not-here", problem=f"There is no folder {entry.path}.")
    if entry.action != "travels":
        return entry
    try:
        stats = {path: os.stat(path) for path in _files_of(entry)}
        size = sum(stat.st_size for stat in stats.values())
        if size > LIMIT_BYTES:
            return replace(entry, action="too-large", size=size)
        files = {path: _hash(path, stat.st_size, stat.st_ctime_ns) for path, stat in stats.items()}
    except Refusal as refusal:
        return replace(entry, action="not-here", problem=str(refusal))
    except OSError as problem:
        cause = f"Can't read {problem.filename or entry.path}: {problem.strerror}."
        return replace(entry, action="not-here", problem=cause)
    return replace(entry, size=size, files=files)


def _files_of(entry: ManifestEntry) -> list[str]:
    setting = SETTINGS[entry.key]
    if setting.path == "source":
        return _data_files(entry)
    if not os.path.isfile(entry.path):
        raise refuse("file-missing", f"There is no file {entry.path}.")
    return with_imports(Path(entry.path)) if setting.names_code else [entry.path]


def _data_files(entry: ManifestEntry) -> list[str]:
    """The files of a data source. A glob or a slip of the hand must not send what isn't data."""
    from rltui_engine.data.formats import EXTENSIONS, extension
    from rltui_engine.data.locate import locate

    files = locate(entry.path, entry.key)
    for path in files:
        if extension(path) not in (*EXTENSIONS, ".tab", ".txt"):
            raise refuse("not-data", f"{path} is not sent: data files end in {', '.join(EXTENSIONS)}.")
    return files


@functools.lru_cache(maxsize=4096)
def _hash(path: str, size: int, changed_ns: int) -> str:
    """A file's hash, cached by its size and time: the editor packs the same files again and again."""
    return file_hash(path)
