"""Runs the real trainer on fake tensors and a fake process group, under torch's own memory tracker."""

import copy
import math
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.distributed.device_mesh import init_device_mesh
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AutoConfig

from rltui_engine.algorithms.registry import has_critic, has_reference
from rltui_engine.cluster.base import Progress
from rltui_engine.compute import logprobs
from rltui_engine.compute.attention import PackedAttention
from rltui_engine.compute.limits import KEYS_PER_BUDGET_TOKEN, LOGIT_CHUNK_ELEMENTS
from rltui_engine.samples import Episode, Sample
from rltui_engine.trainer.batching import plan_micro_batches
from rltui_engine.trainer.policy import build_network
from rltui_engine.trainer.trainer import Trainer
from rltui_engine.trainer.weights import allocate

CPU = torch.device("cpu")


def traced_peak(config, config_json) -> dict[str, int]:
    """Bytes by torch's categories, and their "Total", at the peak of an update of full micro-batches."""
    architecture = AutoConfig.for_model(**copy.deepcopy(config_json)).get_text_config()
    roles = ["policy"]
    roles += ["reference"] if has_reference(config) else []
    roles += ["critic"] if has_critic(config) else []
    with _fake_mesh(config) as mesh, _branches_of(config):
        networks = {role: build_network(config, architecture, mesh, role, CPU) for role in roles}
        with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
            for network in networks.values():
                allocate(network, config)
            trainer = Trainer(networks, config, mesh, Progress())
            # As after an earlier micro-batch of the same update, which need not be traced too.
            for parameter in trainer.optimizers["policy"].trained().values():
                parameter.grad = torch.zeros_like(parameter)
            tracker = FSDPMemTracker(networks["policy"])
            tracker.track_inputs(tuple(trainer.tensors_beside_policy()))
            with tracker:
                trainer.accumulate_gradient("policy", [full_micro_batch(config)], loss_scale=1.0)
                trainer.optimizers["policy"]._step(learning_rate=1e-6, grad_scale=1.0)
    return {
        getattr(name, "value", name): size for name, size in tracker.get_tracker_snapshot("peak")[CPU].items()
    }


def full_micro_batch(config):
    """The trainer's worst case: short responses, which fill both the token budget and the limit on keys."""
    random, episodes = np.random.default_rng(0), []
    budget, group = config.train.micro_batch_tokens, config.rollout.group_size
    excess = config.data.max_prompt_tokens * (group - KEYS_PER_BUDGET_TOKEN)
    length = max(2, math.ceil(excess / (group * (KEYS_PER_BUDGET_TOKEN - 1))))
    if config.train.keep_logits:  # which only responses have, so long ones are worse
        length = config.rollout.max_response_tokens
    arrays = ("old_logprobs", "reference_logprobs", "kl", "old_values", "advantages", "returns")
    zeros = dict.fromkeys(arrays, np.zeros(length, np.float32))
    while len(plan_micro_batches(episodes, 1, budget)[0]) == 1:
        prompt = random.integers(100, size=config.data.max_prompt_tokens).tolist()
        for _ in range(config.rollout.group_size):
            sample = Sample(prompt, random.integers(100, size=length).tolist(), [0.0] * length)
            episodes.append(Episode(sample, weight=1.0, **zeros))
    while len(plan_micro_batches(episodes, 1, budget)[0]) > 1:
        episodes.pop()
    return episodes


@contextmanager
def _fake_mesh(config):
    workers, shards = config.cluster.workers, config.train.shard_size
    dist.init_process_group("fake", rank=0, world_size=workers, store=FakeStore())
    try:
        sizes = {"replicate": workers // shards, "shard": shards} if workers > shards else {"shard": shards}
        yield init_device_mesh("cpu", tuple(sizes.values()), mesh_dim_names=tuple(sizes))
    finally:
        dist.destroy_process_group()


@contextmanager
def _branches_of(config):
    """Fake tensors live on the CPU, so the branches that the trainer takes on CUDA are switched on here."""
    with ExitStack() as patches:
        if config.cluster.device == "cuda":
            has_flash = config.model.dtype == "bfloat16"
            patches.enter_context(
                mock.patch.object(PackedAttention, "_has_flash_kernel", lambda *_: has_flash)
            )
            patches.enter_context(mock.patch.object(PackedAttention, "_has_cpu_kernel", lambda *_: False))
            patches.enter_context(mock.patch.dict(LOGIT_CHUNK_ELEMENTS, cpu=LOGIT_CHUNK_ELEMENTS["cuda"]))
            # On CUDA this product is added in place, which allocates nothing.
            patches.enter_context(mock.patch.object(logprobs, "_add_product", lambda *_: None))
        yield
