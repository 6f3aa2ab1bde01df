"""This machine. The engine is imported call by call, so that the first screen needn't wait for it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltui.hosts.base import LOCAL
from rltui_engine.findings import refuse

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Purpose
    from rltui_engine.launch.lifecycle import Launch
    from rltui_engine.machine.hardware import Hardware
    from rltui_engine.preflight.facts import Facts
    from rltui_engine.runs.folder import RunFolder
    from rltui_engine.runs.summary import RunSummary


class LocalHost:
    name = LOCAL

    def hardware(self, gpus: str | None = None) -> Hardware:
        from rltui_engine.machine.hardware import detect_hardware

        return detect_hardware(gpus)

    def doctor(self) -> dict[str, Any]:
        from rltui_engine.preflight.doctor import examine

        return examine()

    def facts(self, draft: Draft, purpose: Purpose = "train", gpus: str | None = None) -> Facts:
        from rltui_engine.preflight.facts import gather_facts

        return gather_facts(draft, self.hardware(gpus), purpose)

    def launch(
        self, draft: Draft, name: str | None = None, gpus: str | None = None, launch_id: str | None = None
    ) -> Launch:
        from rltui_engine.launch.lifecycle import launch

        return launch(draft, name, gpus, launch_id)

    def resume(
        self, run: str, overrides: Sequence[str] = (), gpus: str | None = None, launch_id: str | None = None
    ) -> Launch:
        from rltui_engine.launch.lifecycle import resume

        return resume(run, overrides, gpus, launch_id)

    def runs(self) -> list[RunSummary]:
        from rltui_engine.runs.summary import list_runs

        return list_runs()

    def find(self, run: str) -> str:
        return _folder(run).name

    def is_live(self, run: str) -> bool:
        return _folder(run).is_live()

    def read(self, run: str, path: str, offset: int = 0, limit: int = 1 << 22) -> bytes:
        try:
            return _folder(run).read(_inside(run, path), offset, limit)
        except OSError as problem:
            raise refuse("run-unreadable", f"Can't read {path} of {run}: {problem.strerror}.") from None

    def files(self, run: str, folder: str) -> dict[str, int]:
        try:
            entries = sorted(
                os.scandir(_folder(run).path / _inside(run, folder)), key=lambda entry: entry.name
            )
            return {str(Path(folder, each.name)): each.stat().st_size for each in entries if each.is_file()}
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def stop(self, run: str, now: bool = False) -> None:
        from rltui_engine.launch.lifecycle import request_stop

        request_stop(run, now)

    def remove(self, run: str) -> None:
        from rltui_engine.launch.lifecycle import remove

        remove(run)

    def export(self, run: str, output: str, step: int | None = None, adapter: bool = False) -> str:
        from rltui_engine.launch.lifecycle import export

        return export(run, output, step, adapter)

    def on_progress(self, show: Callable[[str], None] | None) -> None:
        pass

    def log_in(self) -> None:
        pass

    def close(self) -> None:
        pass


def _folder(run: str) -> RunFolder:
    from rltui_engine.runs.folder import find_run

    return find_run(run)


def _inside(run: str, path: str) -> str:
    """Paths come from events, which anyone may have written."""
    if os.path.isabs(path) or ".." in Path(path).parts or "\0" in path:
        raise refuse("outside-run", f"{path} is not inside the folder of {run}.")
    return path
