"""What the driver does for `rltui doctor --trial` and `rltui check --trial`."""

from __future__ import annotations

import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice

import numpy as np

from rltui_engine.data.dataset import Dataset
from rltui_engine.jobs.agreement import check_agreement
from rltui_engine.jobs.context import JobContext, Outcome
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.jobs.exchange import load_prompts
from rltui_engine.jobs.stages import Stages
from rltui_engine.jobs.trial_steps import TrialSteps
from rltui_engine.machine.units import GIB, counted
from rltui_engine.runs.checkpoints import CheckpointStore, LoopState
from rltui_engine.runs.events import RehearsalEvent
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.info import TrialKind
from rltui_engine.samples import Episode, Group, Prompt, Sample, episodes_of
from rltui_engine.user_algorithms.advantage import UserAdvantage, user_advantage

SHORT_RESPONSE = 8  # tokens


def run_trial(context: JobContext, kind: TrialKind, stages: Stages, prepared: threading.Event) -> Outcome:
    """Goes on from the stage `ray`, which ends when the workers are `prepared` to join each other."""
    workers = counted(context.workers.size, "worker")
    prepared.wait()
    stages.end(f"Started {workers} on {context.config.cluster.device}.")
    stages.begin("collective")
    context.workers.call("ping")  # any call waits for the all-reduce with which they join
    stages.end(f"An all-reduce over {workers}.")
    trial = _Trial(context, stages)
    trial.try_machine() if kind == "machine" else trial.rehearse()
    return Outcome("completed", 0)


def longest_prompts(dataset: Dataset, limit: int, count: int) -> list[Prompt]:
    """Distinct ones where there are enough, since a sampler computes a repeated prompt only once."""
    lengths = [length for source in dataset.lengths for length in source if length <= limit]
    longest = sorted(range(len(dataset)), key=lengths.__getitem__, reverse=True)
    return [dataset[index] for index in islice(cycle(longest), count)]


class _Trial:
    def __init__(self, context: JobContext, stages: Stages) -> None:
        self.context, self.config, self.stages = context, context.config, stages
        self.peak_gib: dict[str, float] = {}

    def try_machine(self) -> None:
        config, stages = self.config, self.stages
        has_vllm = config.rollout.backend == "vllm"
        if has_vllm:
            stages.begin("vllm")
            self._load()
            stages.end(f"Started, with tensor parallel {config.rollout.tensor_parallel}.")
            stages.begin("trainer")
        else:
            stages.skip("vllm", "the sampler is transformers.")
            stages.begin("trainer")
            self._load()
        steps = self.steps
        metrics = self._train_on_text()
        stages.end(f"A step in {config.model.dtype}, with gradient norm {metrics['policy/grad_norm']:.2g}.")

        stages.begin("sync")
        steps.sync()
        stages.end("The sampler took every weight.")

        stages.begin("generate")
        groups = steps.generate(self.prompts, config.rollout.max_response_tokens)
        stages.end(f"{counted(len(episodes_of(groups)), 'response')} from {config.rollout.backend}.")

        if has_vllm and config.cluster.device == "cuda" and not config.rollout.workers:
            stages.begin("sleep and wake")
            steps.train_amid_responses(self.context.workers, groups, SHORT_RESPONSE)
            groups = steps.generate(self.prompts, SHORT_RESPONSE)
            stages.end("vLLM slept through a training step, woke, and finished what it had begun.")
        else:
            stages.skip("sleep and wake", "only vLLM sleeps, on a GPU that it shares with the trainer.")

        stages.begin("agreement")
        steps.train(groups)  # so that a sampler which keeps its first weights disagrees
        self._agree()
        self._save_and_restore()

    def rehearse(self) -> None:
        config, stages = self.config, self.stages
        with self.context.reward_pool() as rewards, user_advantage(config) as advantage:
            stages.begin("model")
            self._load(advantage)
            stages.end(f"Loaded in {config.model.dtype}, with {config.rollout.backend} to sample.")
            steps, tokens = self.steps, config.rollout.max_response_tokens

            stages.begin("probe")
            self._agree()

            # A run's first step compiles kernels, and holds no optimizer state while it generates.
            stages.begin("warm-up")
            steps.sync()
            groups = steps.generate(self.prompts[:2], min(SHORT_RESPONSE, tokens))
            rewards.score_all(groups)
            steps.train(groups)
            stages.end("A short step.")

            stages.begin("fullest step")
            began = time.perf_counter()
            with self._peak_of("sync"):
                steps.sync()
            with self._peak_of("generate"):
                groups = steps.generate(self.prompts, tokens)
            self.context.progress.begin_phase("reward", 0)
            rewards.score_all(groups)
            with self._peak_of("train"):
                gap = steps.train(groups).get("policy/rollout_gap")
            seconds = round(time.perf_counter() - began, 2)
        self.context.progress.events.emit(RehearsalEvent(self.peak_gib, seconds, gap))
        lengths = [len(each.sample.response_ids) for each in episodes_of(groups)]
        stages.end(
            f"{counted(len(lengths), 'response')} of {counted(min(lengths), 'token')}, "
            f"to prompts of up to {len(self.prompts[0].token_ids):,}."
        )

    def _load(self, advantage: UserAdvantage | None = None) -> None:
        config = self.config
        dataset = load_prompts(config, "train")
        self.prompts = longest_prompts(dataset, config.data.max_prompt_tokens, config.train.prompts_per_step)
        trainer = self.context.load_workers("train", None)
        episodes = EpisodeRunner(self.context.rollouts, dataset.tokenizer, config.seed)  # it calls no tool
        self.steps = TrialSteps(trainer, episodes, self.context.progress, advantage)

    def _agree(self) -> None:
        gap = check_agreement(self.steps.trainer, self.steps.episodes, self.prompts, self.context.progress)
        self.stages.end(f"The rollout gap is {gap:.2g}, and may be {self.config.rollout.max_gap:g}.")

    def _save_and_restore(self) -> None:
        stages, trainer = self.stages, self.steps.trainer
        store = CheckpointStore(self.context.folder, self.config)
        try:
            stages.begin("checkpoint")
            self.context.progress.begin_phase("checkpoint", 0)
            trainer.save(staging := store.begin(1))
            store.publish(staging, 1, LoopState(0))
            stages.end(f"{store.bytes_in_root() / 2**20:,.0f} MiB written.")

            stages.begin("resume")
            saved = _logprobs(self._text())
            self._train_on_text()
            first = _logprobs(self._text())
            trainer.restore(store.at(1).path)
            self._train_on_text()
            moved, apart = (np.abs(first - other).mean() for other in (saved, _logprobs(self._text())))
        finally:
            shutil.rmtree(store.root, ignore_errors=True)  # it may be under checkpoint.dir
        if not apart < moved / 10:  # a GPU's sums don't repeat exactly
            message = (
                f"A step from the checkpoint ends {apart:.2g} from the same step before, in log-probability. "
                "The checkpoint doesn't restore the trainer here: try another checkpoint.dir, and report it."
            )
            raise RunFailure("resume-differs", message)
        stages.end("The trainer read the checkpoint back, and repeated the next step.")

    def _text(self) -> list[Group]:
        """Pieces of the prompts in place of responses, with the trainer's present log-probabilities."""
        groups = [
            Group(
                prompt, [Episode(Sample(ids, ids[start:][:SHORT_RESPONSE])) for start in (0, len(ids) // 2)]
            )
            for prompt in self.prompts
            for ids in [prompt.token_ids]
        ]
        self.steps.trainer.annotate(episodes_of(groups), ["old_logprobs"])
        for episode in episodes_of(groups):
            episode.sample.logprobs = np.asarray(episode.old_logprobs).tolist()
        return groups

    def _train_on_text(self) -> dict[str, float]:
        return self.steps.train(self._text())

    @contextmanager
    def _peak_of(self, phase: str) -> Iterator[None]:
        ranks = self.context.rollouts.ranks if phase == "generate" else self.steps.trainer.ranks
        self.context.workers.call("watch_memory", phase == "train", ranks=ranks)
        yield
        self.peak_gib[phase] = round(max(self.context.workers.call("peak_bytes", ranks=ranks)) / GIB, 2)


def _logprobs(groups: Sequence[Group]) -> np.ndarray:
    return np.concatenate([each.sample.logprobs for each in episodes_of(groups)])
