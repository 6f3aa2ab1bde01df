"""Measures vLLM against the trainer, on a tiny model of any family."""

import sys
from unittest import mock

import numpy as np

from rltui_engine.samples import Episode, Sampling, sample_seeds
from tests.support.engine import engine_config, loaded_workers
from tests.support.tiny_models import write_model
from tests.support.workers import shared_group

# The CPU kernel of Gated DeltaNet takes only bfloat16, and no small heads.
DELTA_NETS = ("qwen3_5", "qwen3_5_moe")
_PUBLISHED_HEADS = {"linear_key_head_dim": 128, "linear_value_head_dim": 128}


def _import_qwen3_5(_):
    """vLLM's module also holds the vision model, which imports torchvision. The tests' torch has none."""
    from transformers.utils import is_torchvision_available
    from vllm import ModelRegistry

    absent = ["torchvision", "torchvision.transforms", "torchvision.transforms.v2"]
    absent = [] if is_torchvision_available() else [*absent, "torchvision.transforms.v2.functional"]
    sys.modules.update(dict.fromkeys(absent, mock.MagicMock()))
    try:
        from vllm.model_executor.models import qwen3_5
    finally:
        for name in absent:
            del sys.modules[name]
    for name in ("Qwen3_5ForCausalLM", "Qwen3_5MoeForCausalLM"):
        ModelRegistry.register_model(name, getattr(qwen3_5, name))


def gaps_around_an_update(folder, family, **changes):
    """The mean gap between vLLM and the trainer: before an update, after it, and for the stale samples."""
    settings = {"rollout.backend": "vllm"}
    if family in DELTA_NETS:
        shared_group(1).run(_import_qwen3_5)
        settings["model.dtype"], changes = "bfloat16", _PUBLISHED_HEADS | changes
    workers = loaded_workers(engine_config(write_model(folder, family, **changes), 1, settings))
    requests = [([5, 6, 7, 8] * 3 + [9] * n, sample_seeds(0, "gap", n, 4)) for n in (0, 7)]

    def gap(groups):
        episodes = [Episode(each) for group in groups for each in group]
        workers.trainer.annotate(episodes, ["old_logprobs"])
        return np.abs(np.concatenate([each.old_logprobs - each.sample.logprobs for each in episodes])).mean()

    before = gap(stale := workers.generate(requests, Sampling(8, 1.0)))
    workers.learn(stale, [[0, 1, 0, 1]] * 2)
    return before, gap(workers.generate(requests, Sampling(8, 1.0))), gap(stale)
