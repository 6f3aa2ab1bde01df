"""Runs the real training loop on the shared workers, which saves starting Ray for each test."""

import json
import threading

from rltui_engine.config.schema import Config
from rltui_engine.config.writing import to_yaml
from rltui_engine.jobs.context import JobContext
from rltui_engine.runs.events import EventWriter
from rltui_engine.runs.folder import RunFolder
from rltui_engine.workers.handles import Workers
from tests.conftest import VARIED_REWARD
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
    "train.offload": "none",
    "cluster.device": "cpu",
}


def engine_config(model, workers=1, settings=None):
    """A config with no `auto` left, as the engine gets it."""
    sizes = {"model.name": str(model), "cluster.workers": workers, "train.shard_size": workers}
    return Config().replace(RESOLVED | sizes | (settings or {}))


def loaded_workers(config, purpose="train", checkpoint=None):
    workers = Workers(shared_group(config.cluster.workers), config)
    workers.load(purpose, checkpoint)
    return workers


def run_loop(config, path, stop_after=None):
    """Trains, or goes on training, in the run folder `path`. Returns the outcome and all its events."""
    from rltui_engine.jobs.loop import train

    folder, stop = RunFolder(path), threading.Event()
    folder.logs.mkdir(parents=True, exist_ok=True)
    (path / "config.yaml").write_text(to_yaml(config.flat()))
    events = EventWriter(folder)
    events.listeners.append(
        lambda event: (event["type"], event.get("step")) == ("step", stop_after) and stop.set()
    )
    outcome = train(JobContext(config, folder, events, stop, shared_group(config.cluster.workers)))
    return outcome, [json.loads(line) for line in folder.events.read_bytes().splitlines()]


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
