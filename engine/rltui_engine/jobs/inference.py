"""What the driver does for `rltui generate` and `rltui eval`. No optimizer is built."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rltui_engine.data.dataset import Dataset, load_dataset
from rltui_engine.data.table import Row
from rltui_engine.jobs.background import wait_for
from rltui_engine.jobs.context import JobContext, Outcome
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.jobs.evaluation import chunks, evaluate, respond, scored_rows
from rltui_engine.jobs.exchange import Environment, open_environment
from rltui_engine.jobs.journal import Journal, basis_of
from rltui_engine.jobs.output import write_rows
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.runs.checkpoints import held
from rltui_engine.runs.events import RowsEvent
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.info import InferenceJob
from rltui_engine.samples import Episode


def run_job(context: JobContext, asked: InferenceJob) -> Outcome:
    config, context.progress.step = context.config, asked.step
    # The command holds the checkpoint too, but a driver outlives it.
    with (
        held(Path(asked.checkpoint)) if asked.checkpoint else nullcontext(),
        nullcontext() if asked.output else context.reward_pool() as rewards,
        open_environment(config, context.tokenizer, rewards, lambda: asked.step) as environment,
    ):
        dataset = load_dataset(
            config, "eval", context.tokenizer, environment.dialogue if environment else None
        )
        job = _Job(context, dataset, environment, asked.checkpoint)
        is_complete = job.evaluate(rewards) if rewards else job.generate(Path(str(asked.output)))
    return Outcome("completed" if is_complete else "stopped", context.progress.step)


@dataclass(frozen=True)
class _Job:
    context: JobContext
    dataset: Dataset
    environment: Environment | None
    checkpoint: str | None

    def generate(self, output: Path) -> bool:
        config, total = self.context.config, len(self.dataset)
        with Journal(output, basis_of(config, self.dataset, self.checkpoint)) as journal:
            if journal.rows < total and self._go_on(journal.rows, total):
                episodes = self._load()
                for prompts in chunks(self.context, self.dataset, range(journal.rows, total), "generate"):
                    groups = wait_for(respond(config, episodes, prompts))
                    journal.append([list(map(self._entry, group.episodes)) for group in groups])
                    if not self._go_on(journal.rows, total):
                        break
            if journal.rows < total:
                return False
            try:
                write_rows(output, lambda: with_responses(self.dataset, journal))
            except OSError as problem:
                message = (
                    f"Can't write {output}: {problem}. Mend that and repeat the command; nothing is lost."
                )
                raise RunFailure("output-unwritable", message) from None
            journal.path.unlink()
        return True

    def evaluate(self, rewards: RewardPool) -> bool:
        go_on = partial(self._go_on, total=scored_rows(self.context.config, self.dataset))
        go_on(0)
        return evaluate(self.context, self._load(), self.dataset, rewards, go_on) is not None

    def _entry(self, episode: Episode) -> Any:
        """What the journal keeps of it."""
        if not self.environment:
            return episode.text
        played = {"opening": episode.opening, "messages": episode.messages, "ending": episode.ending}
        return episode.text, played | {"problem": episode.score.problem}

    def _load(self) -> EpisodeRunner:
        self.context.load_workers("generate", Path(self.checkpoint) if self.checkpoint else None)
        return EpisodeRunner(
            self.context.rollouts, self.dataset.tokenizer, self.context.config.seed, self.environment
        )

    def _go_on(self, done: int, total: int) -> bool:
        self.context.progress.events.emit(RowsEvent(done, total))
        return not self.context.stop.is_set()


def with_responses(dataset: Dataset, journal: Journal) -> Iterator[Row]:
    """A row that was dropped for its length keeps its place, with no responses."""
    rows = iter(journal)
    for row, is_kept in dataset.all_rows():
        entries = next(rows) if is_kept else []
        if dataset.dialogue:
            yield row | {
                "responses": [text for text, _ in entries],
                "episodes": [each for _, each in entries],
            }
        else:
            yield row | {"responses": entries}
