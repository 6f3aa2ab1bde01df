"""What `generate` and `eval` work on: a config, or a run with one of its checkpoints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from rltui_engine.config.loading import Draft
from rltui_engine.findings import refuse
from rltui_engine.launch.inputs import require_same_base
from rltui_engine.launch.pinning import launched_draft
from rltui_engine.launch.resuming import FIXED_BY_A_CHECKPOINT
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.folder import RunFolder, find_run
from rltui_engine.runs.info import InferenceJob, Step


@dataclass(frozen=True)
class Subject:
    draft: Draft
    run: RunFolder | None = None

    @contextmanager
    def job(self, step: Step | None) -> Iterator[InferenceJob]:
        """An eval of the newest whole checkpoint, unless a step is asked for. It isn't pruned meanwhile."""
        with ExitStack() as stack:
            yield self._job(step, stack)

    def _job(self, step: Step | None, stack: ExitStack) -> InferenceJob:
        if self.run is None:
            if step is not None:
                raise refuse(
                    "usage", f"--step picks a checkpoint of a run, and {self.draft.source} is a config."
                )
            return InferenceJob()
        if step == 0:
            return InferenceJob()
        trained = launched_draft(self.run, ()).config
        if changed := [
            key for key in FIXED_BY_A_CHECKPOINT if self.draft.config.get(key) != trained.get(key)
        ]:
            message = (
                f"The checkpoints of {self.run.name} fit only the {changed[0]} that it was trained with."
            )
            raise refuse("checkpoint-mismatch", message, *changed)
        store = stack.enter_context(CheckpointStore(self.run, self.run.config()))
        checkpoint = store.newest_whole() if step is None else store.choose(step)
        if checkpoint is None:
            message = (
                f"{self.run.name} has no whole checkpoint. --step 0 uses the model that it started from."
            )
            raise refuse("no-checkpoint", message)
        require_same_base(self.run, trained, checkpoint)
        return InferenceJob(checkpoint.step, str(checkpoint.path))


def find_subject(source: Draft | str, overrides: Sequence[str]) -> Subject:
    """A draft, which has its overrides already, or the run of that name with them."""
    if isinstance(source, Draft):
        return Subject(source)
    run = find_run(source)
    return Subject(launched_draft(run, overrides), run)
