"""Reading a run's files through a host, which may be another machine."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from rltui_engine.runs.folder import (
    CONFIG_FILE,
    INFO_FILE,
    REQUESTED_FILE,
    RunFolder,
    parse_settings,
)
from rltui_engine.runs.info import RunInfo, parse_info

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Config


class RunSource(Protocol):
    def read(self, run: str, path: str, offset: int = 0, limit: int = 1 << 22) -> bytes: ...

    def is_live(self, run: str) -> bool: ...


class FolderSource:
    """One folder on this machine, wherever it is, such as a job's."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    def read(self, run: str, path: str, offset: int = 0, limit: int = 1 << 22) -> bytes:
        return self.folder.read(path, offset, limit)

    def is_live(self, run: str) -> bool:
        return self.folder.is_live()


def read_info(host: RunSource, run: str) -> RunInfo:
    return parse_info(run, host.read(run, INFO_FILE))


def read_config(host: RunSource, run: str) -> Config:
    return parse_settings(run, CONFIG_FILE, host.read(run, CONFIG_FILE)).config


def read_requested(host: RunSource, run: str) -> Draft:
    source = read_info(host, run).source or run
    draft = parse_settings(run, REQUESTED_FILE, host.read(run, REQUESTED_FILE))
    draft.source = source
    return draft
