"""One rank: a trainer, a sampler, or both, which then take turns on the device. A plain class for Ray."""

from __future__ import annotations

import gc
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from rltui_engine.algorithms.registry import has_critic, has_reference
from rltui_engine.cluster.base import Progress
from rltui_engine.cluster.bridge import Bridge
from rltui_engine.compute.skeleton import compute_dtype, is_packable, read_architecture
from rltui_engine.config.schema import Purpose, ResolvedConfig
from rltui_engine.config.side_model import teacher_of
from rltui_engine.machine.allocator import keep_freed_memory, release_freed_memory
from rltui_engine.machine.limits import host_memory
from rltui_engine.models.files import model_folder
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.planning.sampler_memory import SamplerLimits, tensor_parallel
from rltui_engine.rollout.base import Sampler, SamplerSetup
from rltui_engine.rollout.transformers_sampler import TransformersSampler
from rltui_engine.samples import Conversation, Request, Sample
from rltui_engine.trainer.batching import MicroBatch
from rltui_engine.trainer.lora import is_adapter_weight
from rltui_engine.trainer.offload import Offloader
from rltui_engine.trainer.policy import Role, build_network
from rltui_engine.trainer.trainer import Trainer
from rltui_engine.trainer.weights import full_weights, load_checkpoint, load_pretrained
from rltui_engine.workers.peak import PeakWatch
from rltui_engine.workers.reward_model import RewardModel


class Worker:
    """Answers the calls of `handles` and `rollouts`, which peers get in the same order."""

    def __init__(self, device: torch.device, progress: Progress, bridge: Bridge | None) -> None:
        """With a bridge, it has only the bridge's role."""
        self._device, self._progress, self._bridge = device, progress, bridge
        self._role = bridge and bridge.role
        self._meshes: dict[int, DeviceMesh] = {}
        self._sampler: Sampler | None = None
        self._trainer: Trainer | None = None
        self._reward_models: dict[str, RewardModel] = {}
        torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles a plan for every new sequence length
        if device.type == "cpu":
            keep_freed_memory()

    def ping(self) -> None:
        """Answers."""

    def device_bytes(self, workers: int) -> int:
        """The GPU's memory, or this rank's share of the RAM."""
        if self._device.type == "cuda":
            return torch.cuda.get_device_properties(self._device).total_memory
        return host_memory()[1] // workers

    def load(
        self, config: ResolvedConfig, purpose: Purpose, limits: SamplerLimits, checkpoint: Path | None
    ) -> bool:
        """Replaces whatever was loaded. Returns whether all networks take packed rows."""
        self.unload()
        self._config = config
        if self._role != "trainer":
            # The sampler comes first: vLLM wants its share free when it starts, and then sleeps.
            self._sampler = self._build_sampler(limits)
            dtype = compute_dtype(config.model)
            self._reward_models = {
                each.name: RewardModel(each, dtype) for each in config.reward.entries if each.model
            }
        if self._role == "sampler":
            return True
        mesh = self._mesh(config.train.shard_size)
        networks: dict[str, Any] = {}
        for role, own in _roles(config, purpose).items():
            folder = model_folder(own.model, "weights")
            architecture = read_architecture(folder, own.model, limits.sequence_tokens)
            networks[role] = build_network(own, architecture, mesh, role, self._device)
            load_pretrained(networks[role], folder, own)
        packs = all(is_packable(each.model.config) for each in networks.values())
        if purpose == "generate":
            self._hand_over(networks.pop("sampled"), checkpoint)
        else:
            self._trainer = Trainer(networks, config, mesh, self._progress)
            if checkpoint:
                self._trainer.restore(checkpoint)
        return packs

    def unload(self) -> None:
        if self._sampler:
            self._sampler.close()
        if self._sampler or self._trainer:
            self._sampler = self._trainer = None
            self._reward_models = {}
            self._collect()
        self._policy_offloader, self._other_offloader = Offloader(), Offloader()
        self._is_sampling, self._in_flight = False, 0

    def sync(self) -> None:
        """Gives the sampler the policy's weights, and the device, unless it has them already."""
        if self._bridge:
            self._sync_across(self._bridge)
        elif not self._is_sampling:
            self._sync_in_place()

    def _sync_across(self, bridge: Bridge) -> None:
        if self._sampler is None:
            policy = self.trainer().networks["policy"]
            bridge.send(full_weights(policy, compute_dtype(self._config.model), copy=False))
            return
        with bridge.receive() as weights:
            self._sampler.load_weights(weights)
        self._sampler.wake()
        self._is_sampling = True

    def _sync_in_place(self) -> None:
        trainer, sampler = self.trainer(), cast(Sampler, self._sampler)
        policy, offloads = trainer.networks["policy"], self._config.train.offload == "between_phases"
        if offloads:
            self._other_offloader.offload(trainer.tensors_beside_policy())
        sampler.load_weights(full_weights(policy, compute_dtype(self._config.model), copy=offloads))
        if offloads:
            self._policy_offloader.offload(policy.parameters())
        sampler.wake()
        self._is_sampling = True

    def decode(self, requests: Mapping[int, Request], steps: int) -> dict[Hashable, Sample]:
        """Takes new requests, and makes up to this many tokens of each. Returns the samples that ended."""
        assert self._sampler and self._is_sampling, "the sampler has had no weights since the trainer ran"
        for key, request in requests.items():
            self._sampler.add(key, request)
        self._in_flight += len(requests)
        ended: dict[Hashable, Sample] = {}
        for _ in range(steps):
            if len(ended) < self._in_flight:
                ended |= self._sampler.step()
        self._in_flight -= len(ended)
        return ended if self._speaks_for_peers() else {}

    def classify(self, name: str, conversations: Sequence[Conversation]) -> list[dict[str, float]]:
        budget = self._config.train.micro_batch_tokens
        return self._reward_models[name].score(conversations, self._device, budget, self._progress)

    def annotate(
        self, batches: Sequence[MicroBatch], wanted: Sequence[str]
    ) -> list[list[dict[str, np.ndarray]]]:
        return self.trainer().annotate(batches, wanted)

    def update(self, batches: Sequence[MicroBatch], role: str, learning_rate: float) -> dict[str, float]:
        return self.trainer().update(role, batches, learning_rate)

    def updates_begun(self) -> int:
        return sum(optimizer.updates for optimizer in self.trainer().optimizers.values())

    def save(self, folder: Path) -> None:
        self.trainer().save(folder)

    def restore(self, folder: Path) -> None:
        self.trainer().restore(folder)

    def watch_memory(self, of_trainer: bool) -> None:
        """Starts on a phase's peak, once the phase before has given back what it held."""
        if of_trainer:
            self.trainer()
        self._collect()
        self._peak = PeakWatch(self._device)

    def peak_bytes(self) -> int:
        return self._peak.stop()

    def trainer(self) -> Trainer:
        """The trainer, with the device to itself."""
        assert self._trainer, "nothing is loaded for training"
        if self._sampler:
            self._sampler.sleep()
        self._is_sampling = False
        self._policy_offloader.reload()
        self._other_offloader.reload()
        return self._trainer

    def _hand_over(self, network: Any, checkpoint: Path | None) -> None:
        """For generation alone, the sampler gets the weights once and the shards are dropped."""
        if checkpoint:
            adapters_only = self._config.model.lora_rank > 0
            saved = {
                n: p.detach() for n, p in network.named_parameters() if is_adapter_weight(n) == adapters_only
            }
            load_checkpoint({"policy": {"weights": saved}}, checkpoint)
            del saved
        sampler = cast(Sampler, self._sampler)
        sampler.load_weights(full_weights(network, compute_dtype(self._config.model), copy=False))
        del network
        self._collect()
        sampler.wake()
        self._is_sampling = True

    def _build_sampler(self, limits: SamplerLimits) -> Sampler:
        config = self._config
        folder = model_folder(config.model, "weights")
        architecture = read_architecture(folder, config.model, limits.sequence_tokens)
        tokenizer = load_tokenizer(config.model)
        progress = self._progress if self._speaks_for_peers() else Progress()
        setup = SamplerSetup(config, folder, architecture, tokenizer, self._device, limits, progress)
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
        else:
            release_freed_memory()


def _roles(config: ResolvedConfig, purpose: Purpose) -> dict[Role, ResolvedConfig]:
    """The networks to load, each with the settings that name its model."""
    if purpose == "generate":
        return {"sampled": config}
    roles: dict[Role, ResolvedConfig] = {"policy": config}
    if has_reference(config):
        roles["reference"] = config
    if teacher := teacher_of(config):
        roles["teacher"] = config.replace({"model": teacher})
    if has_critic(config):
        roles["critic"] = config
    return roles
