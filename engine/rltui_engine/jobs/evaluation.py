"""Samples and scores data.eval. Training and `rltui eval` both use this, with the same seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from rltui_engine.config.schema import Config
from rltui_engine.jobs.eval_metrics import eval_metrics
from rltui_engine.rewards.scores import Response, Score
from rltui_engine.samples import Request, Sampling, sample_seeds

if TYPE_CHECKING:
    from rltui_engine.data.dataset import Dataset
    from rltui_engine.models.tokenizer import PromptTokenizer
    from rltui_engine.rewards.pool import RewardPool
    from rltui_engine.workers.handles import Workers

# Responses per worker at a time: enough to keep it busy, and all that an interruption can cost.
_CHUNK_RESPONSES = {"cpu": 128, "cuda": 1024}


def chunk_prompts(config: Config, workers: int) -> int:
    return max(1, _CHUNK_RESPONSES.get(config.cluster.device, 128) * workers // config.eval.samples)


def scored_rows(config: Config, dataset: Dataset) -> int:
    return min(len(dataset), config.eval.max_prompts or len(dataset))


def respond(
    config: Config,
    workers: Workers,
    dataset: Dataset,
    tokenizer: PromptTokenizer,
    rows: range,
    step: int,
    phase: str,
) -> Iterator[list[list[Response]]]:
    """The responses to each of these rows, a chunk of rows at a time."""
    size = chunk_prompts(config, workers.group.size)
    for start in range(0, len(rows), size):
        prompts = {index: dataset[index] for index in rows[start : start + size]}
        requests = [
            Request(prompt.token_ids, sample_seeds(config.seed, "eval", index, config.eval.samples))
            for index, prompt in prompts.items()
        ]
        groups = workers.generate(requests, Sampling.for_eval(config), step, phase)
        yield [
            [Response(prompt, tokenizer.decode(s.response_ids), s.response_ids, s.truncated) for s in group]
            for prompt, group in zip(prompts.values(), groups, strict=True)
        ]


def score_groups(rewards: RewardPool, groups: list[list[Response]], step: int = 0) -> list[list[Score]]:
    scores = iter(rewards.score([response for group in groups for response in group], step=step))
    return [list(islice(scores, len(group))) for group in groups]


def evaluate(
    config: Config,
    workers: Workers,
    dataset: Dataset,
    tokenizer: PromptTokenizer,
    rewards: RewardPool,
    step: int,
    go_on: Callable[[int], bool] = lambda rows_done: True,
) -> dict[str, float | None]:
    """`go_on` is asked after each chunk; if it says no, the figures cover the rows done so far."""
    scores: list[list[Score]] = []
    tokens = truncated = 0
    for groups in respond(
        config, workers, dataset, tokenizer, range(scored_rows(config, dataset)), step, "eval"
    ):
        scores += score_groups(rewards, groups, step)
        tokens += sum(len(response.token_ids) for group in groups for response in group)
        truncated += sum(response.truncated for group in groups for response in group)
        if not go_on(len(scores)):
            break
    count = max(1, sum(map(len, scores)))
    return eval_metrics(scores) | {"response/tokens": tokens / count, "response/truncated": truncated / count}
