"""The phases of a training step one by one, for a trial to time and measure. Nothing is recorded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rltui_engine.cluster.base import WorkerGroup
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.jobs.learning import learn
from rltui_engine.preflight.algorithm_probe import part_names
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.progress import RunProgress
from rltui_engine.samples import Group, Prompt, Request, Sampling, Score, episodes_of
from rltui_engine.user_algorithms.advantage import UserAdvantage
from rltui_engine.workers.handles import TrainerHandle


@dataclass
class TrialSteps:
    trainer: TrainerHandle
    episodes: EpisodeRunner
    progress: RunProgress
    advantage: UserAdvantage | None = None
    taken: int = 0

    def sync(self) -> None:
        self.progress.begin_phase("sync", 0)
        self.episodes.rollouts.update_weights(self.taken)

    def generate(self, prompts: Sequence[Prompt], tokens: int) -> list[Group]:
        """A group for each prompt, with exactly this many tokens in each response."""
        config = self.trainer.config
        size, sampling = config.rollout.group_size, Sampling.of_length(config, tokens)
        self.progress.begin_phase("generate", 0, size * len(prompts))
        return self.episodes.run(dict(enumerate(prompts)), f"trial {self.taken}", size, sampling)

    def train_amid_responses(self, workers: WorkerGroup, groups: Sequence[Group], tokens: int) -> None:
        """Shared workers begin a response to each prompt, learn from the groups, and then finish those."""
        sampling = Sampling.of_length(self.trainer.config, tokens)
        requests = {key: Request(group.prompt.token_ids, key, sampling) for key, group in enumerate(groups)}
        workers.call("decode", requests, tokens // 2)
        self.train(groups)
        self.sync()
        self.progress.begin_phase("generate", 0)
        while requests:
            for key in workers.call("decode", {}, tokens)[0]:
                del requests[key]

    def train(self, groups: Sequence[Group]) -> dict[str, float]:
        """Learns from every response: none is tied with its group, cut off, or in the critic's warm-up."""
        for index, episode in enumerate(episodes_of(groups)):
            parts = dict.fromkeys(part_names(self.trainer.config), index % 2) | episode.score.parts
            episode.score, episode.sample.truncated = Score(index % 2, parts), False
        step = self.trainer.config.critic.warmup_steps + 1
        result = learn(self.trainer, groups, step, step + 1, self.progress, self.advantage)
        self.taken += 1
        if result.failure:
            raise result.failure
        if result.metrics["policy/skipped"]:
            message = (
                "A training step gave a gradient that is not finite. "
                "If model.dtype=float32 mends that, the model overflows; if not, try another device."
            )
            raise RunFailure("gradient-unusable", message)
        return result.metrics
