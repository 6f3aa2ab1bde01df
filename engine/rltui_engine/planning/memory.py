"""The memory plan: what one worker holds in each phase, and what the host and the disk hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rltui_engine.config.schema import Purpose, ResolvedConfig
from rltui_engine.machine.hardware import Hardware
from rltui_engine.machine.units import DTYPE_BYTES, GIB
from rltui_engine.models.shape import ModelShape
from rltui_engine.planning import devices, side_models
from rltui_engine.planning import sampler_memory as sampler
from rltui_engine.planning import trainer_memory as trainer
from rltui_engine.planning.trainer_memory import Parts

# Each part's name in JSON, and in words.
PARTS = {
    "weights": "weights",  # the trainer's shards, and what it has gathered
    "sampler": "sampler's weights",
    "gradients": "gradients",
    "optimizer": "optimizer",
    "reference": "reference",
    "teacher": "teacher",
    "critic": "critic",
    "reward_model": "reward model",
    "kv_cache": "KV cache",
    "activations": "activations",
    "logits": "logits",
    "overhead": "overhead",  # libraries' own memory, which torch doesn't count
    "other_processes": "other processes",
}

# Shares of a device: `auto` stays within the first where it can, and beyond the second is a warning.
COMFORTABLE = 0.90
TIGHT = 0.95

CUDA_CONTEXT = int(1.2 * GIB)  # with what the driver keeps for itself
NCCL_BUFFERS = int(0.8 * GIB)
VLLM_GRAPHS = int(0.7 * GIB)  # they stay while vLLM sleeps
WORKER_PROCESS = {"cuda": 3 * GIB, "cpu": int(0.6 * GIB)}
DRIVER_AND_RAY = GIB


@dataclass(frozen=True)
class MemoryPlan:
    """Sizes are in GiB. The phases are for one worker, and the host is one node."""

    parameters: int
    phases: dict[str, dict[str, float]]
    capacity_gib: float | None
    host_gib: float
    host_capacity_gib: float | None
    checkpoint_gib: float

    def total(self, phase: str) -> float:
        return sum(self.phases[phase].values())

    @property
    def peak_phase(self) -> str:
        return max(self.phases, key=self.total)

    @property
    def peak_gib(self) -> float:
        return self.total(self.peak_phase)

    def to_json(self) -> dict[str, Any]:
        sizes = ("capacity_gib", "peak_gib", "host_gib", "host_capacity_gib", "checkpoint_gib")
        return {
            "parameters": self.parameters,
            **{name: getattr(self, name) and round(getattr(self, name), 2) for name in sizes},
            "phases": {
                phase: {name: round(parts.get(name, 0.0), 2) for name in PARTS}
                for phase, parts in self.phases.items()
            },
        }


def plan_memory(
    config: ResolvedConfig, shape: ModelShape, hardware: Hardware, purpose: Purpose = "train"
) -> MemoryPlan:
    """For a resolved config."""
    capacity = devices.device_bytes(config, hardware)
    cache = sampler.kv_cache_bytes(config, shape, capacity or 2**62, purpose)
    phases = {"generate": generate_parts(config, shape, hardware, purpose) | {"kv_cache": cache}}
    if purpose == "train":
        phases["train"] = train_parts(config, shape, hardware)
    phases["sync"] = sync_parts(config, shape, hardware, purpose)
    if config.cluster.device == "cpu":
        if config.rollout.backend == "vllm":  # it can't sleep on a CPU
            awake = {"sampler": sampler.sampler_weight_bytes(config, shape), "kv_cache": cache}
            phases = {phase: parts | awake for phase, parts in phases.items()}
        host = DRIVER_AND_RAY + devices.workers_per_node(config, hardware) * max(
            sum(parts.values()) for parts in phases.values()
        )
    else:
        host = host_bytes(config, shape, hardware, purpose)
    host_capacity = None if devices.is_elsewhere(config, hardware) else hardware.host_bytes
    return MemoryPlan(
        shape.parameters,
        {
            phase: {name: parts[name] / GIB for name in PARTS if parts.get(name)}
            for phase, parts in phases.items()
        },
        capacity_gib=capacity / GIB if capacity else None,
        host_gib=host / GIB,
        host_capacity_gib=host_capacity / GIB if host_capacity else None,
        checkpoint_gib=trainer.checkpoint_bytes(config, shape) / GIB if purpose == "train" else 0,
    )


def train_parts(config: ResolvedConfig, shape: ModelShape, hardware: Hardware) -> Parts:
    return trainer.training_peak(_as_on_device(config), shape) | _standing_parts(
        config, shape, hardware, "train"
    )


def sync_parts(config: ResolvedConfig, shape: ModelShape, hardware: Hardware, purpose: Purpose) -> Parts:
    state = _trainer_state(config, shape, purpose)
    on_device = {"none": state, "between_phases": {"weights": state["weights"]}, "always": {}}
    parts = dict(on_device[_as_on_device(config).train.offload])
    copy = _sampler_copy(config, shape, purpose)
    # The largest tensor, as this worker's cast shard and as gathered. vLLM takes a layer's experts together.
    per_layer_embedding = shape.per_layer_vocabulary * shape.per_layer_width
    largest = max(shape.embedding_parameters, per_layer_embedding, shape.expert_parameters)
    in_flight = 2 * largest * DTYPE_BYTES[config.model.dtype] if copy else 0
    parts["weights"] = parts.get("weights", 0) + in_flight
    parts["sampler"] = copy
    if _as_on_device(config).train.offload == "between_phases" and sum(state.values()) > sum(parts.values()):
        parts = dict(state)  # the phase starts with all of it still on the GPU
    return parts | _standing_parts(config, shape, hardware, purpose)


def generate_parts(config: ResolvedConfig, shape: ModelShape, hardware: Hardware, purpose: Purpose) -> Parts:
    """All but the KV cache, which gets what these leave."""
    if purpose == "generate":  # the shards are dropped once the sampler has the weights
        parts = {"sampler": sampler.sampler_weight_bytes(config, shape)}
    else:
        parts = trainer.resident_state(config, shape) if _as_on_device(config).train.offload == "none" else {}
        parts["sampler"] = _sampler_copy(config, shape, purpose)
    working = sampler.working_bytes(config, shape, devices.device_bytes(config, hardware), purpose)
    standing = _standing_parts(config, shape, hardware, purpose)
    scoring = standing.get("reward_model", 0) + side_models.scoring_bytes(config, shape)
    return parts | working | standing | {"reward_model": scoring}


def host_bytes(config: ResolvedConfig, shape: ModelShape, hardware: Hardware, purpose: Purpose) -> int:
    """RAM on one node of GPUs."""
    offloaded = 0 if config.train.offload == "none" else sum(_trainer_state(config, shape, purpose).values())
    if config.train.offload == "always" and purpose == "train":
        offloaded += trainer.gradient_bytes(config, shape)
    offloaded += side_models.waiting_bytes(config, shape)
    return DRIVER_AND_RAY + devices.workers_per_node(config, hardware) * (WORKER_PROCESS["cuda"] + offloaded)


def _as_on_device(config: ResolvedConfig) -> ResolvedConfig:
    """On a CPU, offloading moves nothing out of the memory that counts."""
    moves_nothing = config.cluster.device == "cpu" and config.train.offload != "none"
    return config.replace({"train.offload": "none"}) if moves_nothing else config


def _trainer_state(config: ResolvedConfig, shape: ModelShape, purpose: Purpose) -> Parts:
    if purpose == "train":
        return trainer.resident_state(config, shape)
    return {"weights": shape.parameters * DTYPE_BYTES[config.model.dtype] // config.train.shard_size}


def _sampler_copy(config: ResolvedConfig, shape: ModelShape, purpose: Purpose) -> int:
    shares_weights = (
        config.rollout.backend == "transformers"
        and config.train.shard_size == 1
        and config.train.offload == "none"
        and (purpose == "generate" or (config.model.dtype == "float32" and not config.model.lora_rank))
    )
    return 0 if shares_weights else sampler.sampler_weight_bytes(config, shape)


def library_bytes(config: ResolvedConfig, with_graphs: bool) -> int:
    """GPU memory that torch doesn't count."""
    return CUDA_CONTEXT + NCCL_BUFFERS * (config.cluster.workers != 1) + VLLM_GRAPHS * with_graphs


def _standing_parts(config: ResolvedConfig, shape: ModelShape, hardware: Hardware, purpose: Purpose) -> Parts:
    with_vllm = config.rollout.backend == "vllm"
    if config.cluster.device == "cpu":
        waiting = side_models.waiting_bytes(config, shape)
        return {"overhead": WORKER_PROCESS["cpu"] * (1 + with_vllm), "reward_model": waiting}
    gpu = devices.fullest_gpu(config, hardware)
    overhead = library_bytes(config, with_graphs=with_vllm)
    if with_vllm:
        overhead += sampler.token_count_bytes(config, shape, purpose)
    if hardware.shares_memory:
        overhead += WORKER_PROCESS["cuda"] + DRIVER_AND_RAY + side_models.waiting_bytes(config, shape)
    return {
        "overhead": overhead,
        "other_processes": gpu.used_bytes if gpu and not devices.is_elsewhere(config, hardware) else 0,
    }
