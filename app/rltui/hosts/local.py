"""This machine. The check and the launcher are imported late, so that the first screen needn't wait."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltui.hosts.base import LOCAL
from rltui.hosts.store import FileStore
from rltui_engine.findings import refuse
from rltui_engine.machine.hardware import Hardware, detect_hardware
from rltui_engine.runs.folder import find_folder, find_run
from rltui_engine.runs.listing import list_runs
from rltui_engine.runs.search import Found, Query, search
from rltui_engine.runs.summary import RunSummary

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Purpose
    from rltui_engine.jobs.saved import SavedScores
    from rltui_engine.launch.combinations import Combination
    from rltui_engine.launch.inference import InferenceOptions, StartedJob
    from rltui_engine.launch.lifecycle import Launch
    from rltui_engine.launch.sweeping import Sweep
    from rltui_engine.preflight.facts import Facts
    from rltui_engine.runs.info import Step, TrialKind
    from rltui_engine.runs.trial import TrialState


class LocalHost:
    name = LOCAL
    on_progress: Callable[[str], None] | None = None

    def hardware(self, gpus: str | None = None) -> Hardware:
        return detect_hardware(gpus)

    def doctor(self) -> dict[str, Any]:
        from rltui_engine.preflight.doctor import examine

        return examine()

    def facts(self, draft: Draft, purpose: Purpose = "train", gpus: str | None = None) -> Facts:
        from rltui_engine.preflight.facts import gather_facts

        return gather_facts(draft, self.hardware(gpus), purpose)

    def launch(self, draft: Draft, name: str | None = None, gpus: str | None = None) -> Launch:
        from rltui_engine.launch.lifecycle import launch

        return launch(draft, name, gpus)

    def resume(self, run: str, overrides: Sequence[str] = (), gpus: str | None = None) -> Launch:
        from rltui_engine.launch.lifecycle import resume

        return resume(run, overrides, gpus)

    def launch_or_resume(self, draft: Draft, name: str, gpus: str | None = None) -> Launch:
        from rltui_engine.launch.lifecycle import launch_or_resume

        return launch_or_resume(draft, name, gpus)

    def sweep(
        self,
        combinations: Sequence[Combination],
        name: str | None = None,
        gpus: str | None = None,
        go_on: bool = False,
    ) -> Sweep:
        from rltui_engine.launch.sweeping import sweep

        return sweep(combinations, name, gpus, go_on)

    def fork(
        self,
        run: str,
        overrides: Sequence[str] = (),
        step: Step | None = None,
        name: str | None = None,
        gpus: str | None = None,
    ) -> Launch:
        from rltui_engine.launch.lifecycle import fork

        return fork(run, overrides, step, name, gpus)

    def runs(self) -> list[RunSummary]:
        return list_runs()

    def find(self, run: str) -> str:
        return find_run(run).name

    def is_live(self, run: str) -> bool:
        return find_folder(run).is_live()

    def read(self, run: str, path: str, offset: int = 0, limit: int = 1 << 22) -> bytes:
        try:
            return find_folder(run).read(_inside(run, path), offset, limit)
        except OSError as problem:
            raise refuse("run-unreadable", f"Can't read {path} of {run}: {problem.strerror}.") from None

    def search(self, run: str, files: list[tuple[int, str]], query: Query, offset: int, whole: bool) -> Found:
        folder = find_run(run).path
        return search(lambda path: folder / _inside(run, path), files, query, offset, whole)

    def files(self, run: str, folder: str) -> dict[str, int]:
        try:
            entries = sorted((find_run(run).path / _inside(run, folder)).iterdir())
            return {str(Path(folder, each.name)): each.stat().st_size for each in entries if each.is_file()}
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def checkpoints(self, run: str) -> dict[int, float | None]:
        from rltui_engine.runs.checkpoints import CheckpointStore

        folder = find_run(run)
        store = CheckpointStore(folder, folder.config())
        return store.evals.at(store.steps())

    def stop(self, run: str, now: bool = False) -> None:
        from rltui_engine.launch.lifecycle import request_stop

        request_stop(run, now)

    def remove(self, run: str) -> None:
        from rltui_engine.launch.lifecycle import remove

        remove(run)
        FileStore().tidy()

    def export(self, run: str, output: str, step: Step | None = None, adapter: bool = False) -> str:
        from rltui_engine.launch.lifecycle import export

        return export(run, output, step, adapter)

    def start_inference(
        self, source: Draft | str, overrides: Sequence[str], options: InferenceOptions
    ) -> StartedJob:
        from rltui_engine.launch.inference import start_inference
        from rltui_engine.launch.subject import find_subject

        return start_inference(find_subject(source, overrides), options)

    def score_responses(self, source: Draft | str, overrides: Sequence[str], file: str) -> SavedScores:
        from rltui_engine.launch.inference import score_responses
        from rltui_engine.launch.subject import find_subject

        def report(done: int, total: int) -> None:
            if self.on_progress:
                self.on_progress(f"{done:,} of {total:,} rows")

        return score_responses(find_subject(source, overrides).draft, file, report)

    def start_trial(self, draft: Draft, kind: TrialKind, gpus: str | None = None) -> str:
        from rltui_engine.launch.trial import start_trial

        return start_trial(draft, kind, gpus)

    def read_trial(self, name: str) -> TrialState:
        from rltui_engine.launch.trial import read_trial

        return read_trial(name)

    def end_trial(self, name: str) -> None:
        from rltui_engine.launch.trial import end_trial

        end_trial(name)

    def log_in(self) -> None:
        pass

    def close(self) -> None:
        pass


def _inside(run: str, path: str) -> str:
    """Keeps a path inside the run's folder. Paths come from events, which anyone may have written."""
    if os.path.isabs(path) or ".." in Path(path).parts or "\0" in path:
        raise refuse("outside-run", f"{path} is not inside the folder of {run}.")
    return path
