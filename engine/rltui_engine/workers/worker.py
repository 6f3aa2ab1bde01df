"""One rank: a trainer and a sampler that take turns on a device. A plain class, which Ray wraps."""

from __future__ import annotations

import gc
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from rltui_engine.cluster.base import Progress
from rltui_engine.compute.skeleton import compute_dtype, is_packable, read_architecture
from rltui_engine.config.schema import Config, Purpose
from rltui_engine.machine.limits import host_memory
from rltui_engine.models.files import model_folder
from rltui_engine.models.shape import read_shape
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.planning.sampler_memory import kv_cache_bytes, sequence_tokens, tensor_parallel
from rltui_engine.rollout.base import Sampler, SamplerSetup
from rltui_engine.rollout.transformers_sampler import TransformersSampler
from rltui_engine.samples import Request, Sample, Sampling
from rltui_engine.trainer.batching import MicroBatch
from rltui_engine.trainer.lora import is_adapter_weight
from rltui_engine.trainer.offload import Parking
from rltui_engine.trainer.policy import Role, build_network
from rltui_engine.trainer.trainer import Trainer
from rltui_engine.trainer.weights import full_weights, load_pretrained


class Worker:
    """torch.distributed is already set up. Every rank gets the same calls in the same order."""

    def __init__(self, device: torch.device, progress: Progress) -> None:
        self._device, self._progress = device, progress
        self._meshes: dict[int, DeviceMesh] = {}
        self._sampler: Sampler | None = None
        self._trainer: Trainer | None = None
        torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles a plan for every new sequence length

    def load(self, config: Config, purpose: Purpose, checkpoint: Path | None) -> bool:
        """Replaces whatever was loaded. Returns whether the model trains on packed rows."""
        self.unload()
        self._config = config
        folder = model_folder(config.model, "weights")
        architecture = read_architecture(folder, config.model, sequence_tokens(config, purpose))
        # The sampler comes first: vLLM wants its share free when it starts, and then sleeps.
        self._sampler = self._build_sampler(purpose, folder, architecture)
        mesh = self._mesh(cast(int, config.train.shard_size))
        networks: dict[str, Any] = {}
        for role in _roles(config, purpose):
            networks[role] = build_network(config, architecture, mesh, role, self._device)
            load_pretrained(networks[role], folder, config)
        if purpose == "generate":
            self._hand_over(networks.pop("sampled"), checkpoint)
        else:
            self._trainer = Trainer(networks, config, mesh, self._progress)
            if checkpoint:
                self._trainer.restore(checkpoint)
        return is_packable(architecture)

    def unload(self) -> None:
        if self._sampler:
            self._sampler.close()
            self._sampler = self._trainer = None
            self._collect()
        self._policy_parking, self._other_parking = Parking(), Parking()

    def sync(self) -> None:
        """Gives the sampler the policy's weights, and the device."""
        trainer, sampler = self.trainer(), cast(Sampler, self._sampler)
        policy, parks = trainer.networks["policy"], self._config.train.offload == "between_phases"
        if parks:
            self._other_parking.park(trainer.tensors_beside_policy())
        sampler.load_weights(full_weights(policy, compute_dtype(self._config.model), copy=parks))
        if parks:
            self._policy_parking.park(policy.parameters())
        sampler.wake()

    def generate(self, requests: Sequence[Request], sampling: Sampling, version: int) -> list[Sample]:
        prompts = [request.prompt_ids for request in requests for _ in request.seeds]
        completions = cast(Sampler, self._sampler).generate(requests, sampling)
        if not self._speaks_for_peers():
            return []
        return [
            Sample(prompt, each.tokens, each.logprobs, [True] * len(each.tokens), not each.ended, version)
            for prompt, each in zip(prompts, completions, strict=True)
        ]

    def annotate(
        self, batches: Sequence[MicroBatch], wanted: Sequence[str]
    ) -> list[list[dict[str, np.ndarray]]]:
        return self.trainer().annotate(batches, wanted)

    def update(self, batches: Sequence[MicroBatch], role: str, learning_rate: float) -> dict[str, float]:
        return self.trainer().update(role, batches, learning_rate)

    def save(self, folder: Path) -> None:
        self.trainer().save(folder)

    def trainer(self) -> Trainer:
        """The trainer, with the device to itself."""
        assert self._sampler and self._trainer, "nothing is loaded for training"
        self._sampler.sleep()
        self._policy_parking.fetch()
        self._other_parking.fetch()
        return self._trainer

    def _hand_over(self, network: Any, checkpoint: Path | None) -> None:
        """For generation alone, the sampler gets the weights once and the shards are dropped."""
        if checkpoint:
            adapters_only = self._config.model.lora_rank > 0
            saved = {
                n: p.detach() for n, p in network.named_parameters() if is_adapter_weight(n) == adapters_only
            }
            dcp.load({"policy": {"weights": saved}}, checkpoint_id=checkpoint)
            del saved
        sampler = cast(Sampler, self._sampler)
        sampler.load_weights(full_weights(network, compute_dtype(self._config.model), copy=False))
        del network
        self._collect()
        sampler.wake()

    def _build_sampler(self, purpose: Purpose, folder: Path, architecture: Any) -> Sampler:
        config = self._config
        if self._device.type == "cuda":
            device_bytes = torch.cuda.get_device_properties(self._device).total_memory
        else:
            device_bytes = host_memory()[1] // dist.get_world_size()
        shape = read_shape(json.loads((folder / "config.json").read_bytes()))
        cache_bytes = kv_cache_bytes(config, shape, device_bytes, purpose)
        tokenizer = load_tokenizer(config.model)
        progress = self._progress if self._speaks_for_peers() else Progress()
        setup = SamplerSetup(
            config, purpose, folder, architecture, tokenizer, self._device, cache_bytes, progress
        )
        if config.rollout.backend == "transformers":
            return TransformersSampler(setup)
        from rltui_engine.rollout.vllm_sampler import VllmSampler

        return VllmSampler(setup)

    def _speaks_for_peers(self) -> bool:
        """Tensor-parallel peers all make the same responses, so only the first reports them."""
        return dist.get_rank() % tensor_parallel(self._config) == 0

    def _mesh(self, shard_size: int) -> DeviceMesh:
        if shard_size not in self._meshes:
            replicas = dist.get_world_size() // shard_size
            sizes = {"replicate": replicas, "shard": shard_size} if replicas > 1 else {"shard": shard_size}
            self._meshes[shard_size] = init_device_mesh(
                self._device.type, tuple(sizes.values()), mesh_dim_names=tuple(sizes)
            )
        return self._meshes[shard_size]

    def _collect(self) -> None:
        gc.collect()  # FSDP's modules refer to themselves
        if self._device.type == "cuda":
            torch.cuda.empty_cache()


def _roles(config: Config, purpose: Purpose) -> list[Role]:
    if purpose == "generate":
        return ["sampled"]
    roles: list[Role] = ["policy"]
    if config.algorithm.kl_coef and not config.model.lora_rank:
        roles.append("reference")
    if config.algorithm.advantage == "gae":
        roles.append("critic")
    return roles
