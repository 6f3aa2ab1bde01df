"""Samples and scores data.eval. Training and `rltui eval` both use this, with the same seeds."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence

from rltui_engine.config.schema import Config
from rltui_engine.data.dataset import Dataset
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.jobs.eval_metrics import eval_metrics
from rltui_engine.jobs.source import score_until_stopped
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.runs.events import EvalEvent
from rltui_engine.samples import Group, Sampling, Score, episodes_of

# Responses per worker at a time: enough to keep it busy, and all that an interruption can cost.
_CHUNK_RESPONSES = {"cpu": 128, "cuda": 1024}


def scored_rows(config: Config, dataset: Dataset) -> int:
    return min(len(dataset), config.eval.max_prompts or len(dataset))


def respond(
    context: JobContext, episodes: EpisodeRunner, dataset: Dataset, rows: Sequence[int], phase: str
) -> Iterator[list[Group]]:
    """The group of each of these rows, a chunk of rows at a time."""
    config, progress = context.config, context.progress
    size = max(1, _CHUNK_RESPONSES[config.cluster.device] * context.workers.size // config.eval.samples)
    for start in range(0, len(rows), size):
        prompts = {index: dataset[index] for index in rows[start : start + size]}
        progress.begin_phase(phase, progress.step, len(prompts) * config.eval.samples)
        yield episodes.run(prompts, "eval", config.eval.samples, Sampling.for_eval(config))


def evaluate(
    context: JobContext,
    episodes: EpisodeRunner,
    dataset: Dataset,
    rewards: RewardPool,
    go_on: Callable[[int], bool],
) -> bool:
    """Writes an `eval` event and returns True, unless `go_on(rows done)` says no while rows are left."""
    rows, step = dataset.top_of_each_file(scored_rows(context.config, dataset)), context.progress.step
    scores: list[list[Score]] = []
    tokens = truncated = 0
    for groups in respond(context, episodes, dataset, rows, "eval"):
        if not asyncio.run(score_until_stopped(rewards, groups, step, context.stop, lambda _: None)):
            return False
        for finding in rewards.review():
            context.progress.alert(finding)
        scores += [[each.score for each in group.episodes] for group in groups]
        tokens += sum(len(each.sample.response_ids) for each in episodes_of(groups))
        truncated += sum(each.sample.truncated for each in episodes_of(groups))
        if not go_on(len(scores)) and len(scores) < len(rows):
            return False
    count = max(1, sum(map(len, scores)))
    lengths = {"response/tokens": tokens / count, "response/truncated": truncated / count}
    context.progress.events.emit(EvalEvent(step, eval_metrics(scores) | lengths))
    return True
