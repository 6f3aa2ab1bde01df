"""Samples and scores data.eval. Training and `rltui eval` both use this, with the same seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from rltui_engine.config.schema import Config
from rltui_engine.data.dataset import Dataset
from rltui_engine.jobs.background import unless_stopped
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.episode_metrics import episode_figures, mean_figures
from rltui_engine.jobs.episodes import EpisodeRunner, Scorer
from rltui_engine.jobs.eval_metrics import eval_metrics
from rltui_engine.jobs.keeping import stored_groups
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.runs.events import EvalEvent
from rltui_engine.runs.logprobs import EVAL_TOKENS
from rltui_engine.runs.samples import StoredGroup, write_samples
from rltui_engine.samples import Group, Prompt, Sampling, Score, episodes_of

# Responses per worker at a time: enough to keep it busy, and all that an interruption can cost.
_CHUNK_RESPONSES = {"cpu": 128, "cuda": 1024}


def scored_rows(config: Config, dataset: Dataset) -> int:
    return min(len(dataset), config.eval.max_prompts or len(dataset))


def chunks(
    context: JobContext, dataset: Dataset, rows: Sequence[int], phase: str
) -> Iterator[dict[int, Prompt]]:
    """The prompts of these rows, as many at a time as are answered together. Each chunk begins the phase."""
    config, progress = context.config, context.progress
    size = max(1, _CHUNK_RESPONSES[config.cluster.device] * config.samplers // config.eval.samples)
    for start in range(0, len(rows), size):
        prompts = {index: dataset[index] for index in rows[start : start + size]}
        # Samplers count turns, which with an environment are not known, and if split, on their own timeline.
        is_unknown = config.rollout.workers or config.environment.is_set
        progress.begin_phase(phase, progress.step, 0 if is_unknown else len(prompts) * config.eval.samples)
        yield prompts


async def respond(
    config: Config, episodes: EpisodeRunner, prompts: dict[int, Prompt], score: Scorer | None = None
) -> list[Group]:
    return await episodes.play_all(prompts, "eval", config.eval.samples, Sampling.for_eval(config), score)


def evaluate(
    context: JobContext,
    episodes: EpisodeRunner,
    dataset: Dataset,
    rewards: RewardPool,
    go_on: Callable[[int], bool],
) -> EvalEvent | None:
    """Keeps the samples and returns their event, unless `go_on(rows done)` says no while rows are left."""
    rows, step = dataset.top_of_each_file(scored_rows(context.config, dataset)), context.progress.step
    scores: list[tuple[str, list[Score]]] = []
    kept: list[StoredGroup] = []
    figures: list[dict[str, int]] = []
    for prompts in chunks(context, dataset, rows, "eval"):
        scored = respond(context.config, episodes, prompts, partial(rewards.score, step=step))
        if (groups := unless_stopped(scored, context.stop)) is None:
            return None
        for finding in rewards.review():
            context.progress.alert(finding)
        scores += [(group.prompt.source, [each.score for each in group.episodes]) for group in groups]
        figures += episode_figures(episodes_of(groups), context.config)
        kept += stored_groups(groups, step, episodes.tokenizer, EVAL_TOKENS * len(groups) // len(rows))
        if not go_on(len(scores)) and len(scores) < len(rows):
            return None
    context.progress.events.follow_folder()  # if it was moved, writing would make the old one again
    path = write_samples(context.folder, step, kept, is_eval=True)
    context.progress.events.emit(event := EvalEvent(step, eval_metrics(scores) | mean_figures(figures), path))
    return event
