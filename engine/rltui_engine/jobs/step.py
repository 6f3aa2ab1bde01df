"""One step: sync the weights, generate, score, compute advantages, train."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from rltui_engine.data.dataset import Prompt
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.learning import learn
from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.rewards.scores import Response, Score, reward_metrics
from rltui_engine.samples import Request, Sample, Sampling, sample_seeds
from rltui_engine.trainer.batching import Example
from rltui_engine.workers.handles import Workers


@dataclass(frozen=True)
class StepResult:
    metrics: dict[str, Any]
    groups: list[dict[str, Any]]  # as a samples file holds them


@dataclass(frozen=True)
class Stepper:
    context: JobContext
    workers: Workers
    tokenizer: PromptTokenizer
    rewards: RewardPool
    total_steps: int

    def run(self, step: int, prompts: Sequence[Prompt]) -> StepResult | None:
        """None if a stop was asked for before the weights changed."""
        config, times = self.context.config, _Times()
        size = config.rollout.group_size
        requests = [
            Request(prompt.token_ids, sample_seeds(config.seed, f"step {step}", index, size))
            for index, prompt in enumerate(prompts)
        ]
        with times.of("sync"):
            self.workers.sync(step)
        with times.of("generate"):
            samples = self.workers.generate(requests, Sampling.for_training(config), step)
        with times.of("reward"):
            responses, scores = self._score(step, prompts, samples)
        if self.context.stop.is_set():
            return None
        rewards = _in_groups([score.total for score in scores], size)
        with times.of("train"):
            lesson = learn(self.workers, samples, rewards, step, self.total_steps)

        lengths = [len(response.token_ids) for response in responses]
        metrics = {
            **reward_metrics(scores),
            "groups/tied": fmean(len(set(group) - {None}) < 2 for group in rewards) if size > 1 else None,
            "response/tokens": fmean(lengths),
            "response/truncated": fmean(response.truncated for response in responses),
            **lesson.metrics,
            **times.metrics(),
            "throughput/generate": sum(lengths) / times.seconds["generate"],
            "throughput/train": lesson.tokens / times.seconds["train"],
        }
        records = list(map(_record, responses, scores, (each for group in lesson.groups for each in group)))
        groups = zip(prompts, _in_groups(records, size), strict=True)
        return StepResult(
            metrics, [{"prompt": p.text, "answer": p.answer, "responses": group} for p, group in groups]
        )

    def _score(
        self, step: int, prompts: Sequence[Prompt], samples: list[list[Sample]]
    ) -> tuple[list[Response], list[Score]]:
        responses = [
            Response(
                prompt, self.tokenizer.decode(sample.response_ids), sample.response_ids, sample.truncated
            )
            for prompt, group in zip(prompts, samples, strict=True)
            for sample in group
        ]
        self.workers.group.set_phase("reward", step, len(responses))
        reported = time.monotonic()

        def report(done: int) -> None:
            nonlocal reported
            if time.monotonic() - reported > 1:
                reported = time.monotonic()
                self.context.events.phase("reward", step, done, len(responses))

        return responses, self.rewards.score(responses, report, step=step)


class _Times:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self.seconds: dict[str, float] = {}

    @contextmanager
    def of(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[phase] = time.perf_counter() - start

    def metrics(self) -> dict[str, float]:
        seconds = {"step": time.perf_counter() - self._start} | self.seconds
        return {f"time/{name}": value for name, value in seconds.items()}


def _in_groups(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _record(response: Response, score: Score, example: Example) -> dict[str, Any]:
    return {
        "text": response.text,
        "reward": score.total,
        "rewards": score.parts,
        "advantage": float(np.mean(np.asarray(example.advantages))),
        "tokens": len(response.token_ids),
        "truncated": response.truncated,
        "problem": score.problem,
    }
