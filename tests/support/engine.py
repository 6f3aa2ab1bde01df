"""Runs the real training loop on the shared workers, which saves starting Ray for each test."""

import asyncio
import itertools
import threading
from types import SimpleNamespace
from unittest import mock

from rltui_engine.config.schema import Config
from rltui_engine.config.writing import to_yaml
from rltui_engine.jobs.context import JobContext
from rltui_engine.jobs.learning import learn
from rltui_engine.planning.resolve import MAX_GAPS
from rltui_engine.runs.events import StepEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.samples import Episode, Group, Prompt, Request, Score
from rltui_engine.workers.handles import load_workers
from rltui_engine.workers.rollouts import Rollouts
from tests.conftest import VARIED_REWARD
from tests.support.runs import progress_of, written
from tests.support.workers import shared_group

RESOLVED = {
    "model.dtype": "float32",
    "data.train": ["builtin:arithmetic"],
    "data.max_prompt_tokens": 256,
    "reward.functions": [VARIED_REWARD],
    "rollout.backend": "transformers",
    "rollout.group_size": 4,
    "rollout.max_response_tokens": 8,
    "rollout.tensor_parallel": 1,
    "rollout.memory_fraction": 0.1,
    "train.steps": 2,
    "train.epochs": None,
    "train.prompts_per_step": 3,
    "train.lr": 1e-3,
    "train.micro_batch_tokens": 1024,
    "train.gradient_checkpointing": False,
    "train.keep_layers": 0,
    "train.keep_logits": False,
    "train.compile": False,
    "train.offload": "none",
    "cluster.device": "cpu",
}


def engine_config(model, workers=1, settings=None):
    """A config with no `auto` left, as the engine gets it."""
    trainers = workers - (settings or {}).get("rollout.workers", 0)
    sizes = {"model.name": str(model), "cluster.workers": workers, "train.shard_size": trainers}
    values = RESOLVED | sizes | (settings or {})
    return Config().replace({"rollout.max_gap": MAX_GAPS[values["model.dtype"]]} | values).resolved()


def scored_groups(samples, rewards):
    def episodes(samples, rewards):
        return [Episode(each, score=Score(reward)) for each, reward in zip(samples, rewards, strict=True)]

    return [
        Group(Prompt(own[0].prompt_ids, ""), episodes(own, r))
        for own, r in zip(samples, rewards, strict=True)
    ]


class Workers:
    """A loaded group, driven by hand and not by the loop."""

    def __init__(self, group, config, purpose="train", checkpoint=None):
        self.group, self._trains = group, purpose == "train"
        self.rollouts = Rollouts(group, config, group.progress.samplers)
        self.trainer = load_workers(group, self.rollouts, config, purpose, checkpoint)
        self._versions = itertools.count()

    def sync(self):
        self.rollouts.update_weights(next(self._versions))

    def generate(self, prompts, sampling, sync=True):
        """For each pair of a prompt's ids and seeds, a sample for each seed."""

        def group(ids, seeds):
            return asyncio.gather(*(self.rollouts.generate(Request(ids, seed, sampling)) for seed in seeds))

        async def together():
            return await asyncio.gather(*(group(*each) for each in prompts))

        if sync and self._trains:
            self.sync()
        return asyncio.run(together())

    def learn(self, samples, rewards, step=1, steps=1):
        """The result, with the groups that it came from."""
        groups = scored_groups(samples, rewards)
        result = learn(self.trainer, groups, step, steps, self.group.progress)
        return SimpleNamespace(**vars(result), groups=[group.episodes for group in groups])


def group_for(config):
    return shared_group(config.cluster.workers, config.rollout.workers)


def loaded_workers(config, purpose="train", checkpoint=None):
    return Workers(group_for(config), config, purpose, checkpoint)


def only_the_first_sync():
    """A patch that leaves the sampler with the weights of step 0, and wakes it as a sync would."""
    update = Rollouts.update_weights

    def withhold(rollouts, version):
        if version == 0:
            return update(rollouts, version)
        rollouts._group.run(_wake_only)
        rollouts.version = version  # or the samples would count as stale, and have a gap of their own
        return rollouts.resume()

    return mock.patch.object(Rollouts, "update_weights", withhold)


def _wake_only(worker):
    worker._sampler.wake()
    worker._is_sampling = True


def run_loop(config, path, stop_after=None, listen=lambda event: None):
    """Trains, or goes on training, in the run folder `path`. Returns the outcome and all its events."""
    from rltui_engine.jobs.loop import train

    folder, stop = RunFolder(path), threading.Event()
    folder.logs.mkdir(parents=True, exist_ok=True)
    (path / "config.yaml").write_text(to_yaml(config.flat()))

    def hear(event):
        listen(event)
        if isinstance(event, StepEvent) and event.step == stop_after:
            stop.set()

    progress = progress_of(folder, hear)
    if config.rollout.workers:
        progress.split()
    outcome = train(JobContext(config, folder, progress, stop, group_for(config)))
    return outcome, written(folder)


def series(events, name):
    return [event["metrics"].get(name) for event in events if event["type"] == "step"]


def policy_weights(worker):
    """Runs in each rank."""
    import torch

    from rltui_engine.trainer.weights import full_weights

    weights = full_weights(worker.trainer().networks["policy"], torch.float32, copy=True)
    return {name: tensor.numpy() for name, tensor in weights}


def relative_error(tensors, expected):
    assert tensors.keys() == expected.keys()
    difference = sum(((tensors[name] - each) ** 2).sum(dtype="float64") for name, each in expected.items())
    return (difference / sum((each**2).sum(dtype="float64") for each in expected.values())) ** 0.5
