"""The memory plan: what one worker holds in each phase, and what the host and the disk hold."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rltui_engine.compute.limits import WEIGHT_BUCKET_BYTES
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
    "weight_bucket": "weights in transit",  # between a trainer and a sampler of its own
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

# Whose phase each is, where the workers are split. A sampler takes new weights while it generates.
ROLES = {"generate": "sampler", "train": "trainer", "sync": "trainer"}


@dataclass(frozen=True)
class MemoryPlan:
    """Sizes are in GiB. The phases are for one worker, and the host is one node."""

    parameters: int
    phases: dict[str, dict[str, float]]
    capacity_gib: float | None
    host_gib: float
    host_capacity_gib: float | None
    checkpoint_gib: float
    roles: dict[str, str] = field(default_factory=dict)  # by phase; empty if every worker does both

    def total(self, phase: str) -> float:
        return sum(self.phases[phase].values())

    @property
    def peak_phase(self) -> str:
        return max(self.phases, key=self.total)

    @property
    def peak_gib(self) -> float:
        return self.total(self.peak_phase)

    def fullest_phase(self, role: str) -> str:
        return max((phase for phase in self.roles if self.roles[phase] == role), key=self.total)

    def to_json(self) -> dict[str, Any]:
        sizes = ("capacity_gib", "peak_gib", "host_gib", "host_capacity_gib", "checkpoint_gib")
        return {
            "parameters": self.parameters,
            **{name: getattr(self, name) and round(getattr(self, name), 2) for name in sizes},
            "phases": {
                phase: {name: round(parts.get(name, 0.0), 2) for name in PARTS}
                for phase, parts in self.phases.items()
            },
            "roles": {
                role: {
                    "phases": [phase for phase in self.roles if self.roles[phase] == role],
                    "peak_gib": round(self.total(self.fullest_phase(role)), 2),
                }
                for role in self.roles.values()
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
    if config.cluster.device == "cpu" and config.rollout.workers:
        generate, train, sync = (sum(phases[phase].values()) for phase in ROLES)
        host = DRIVER_AND_RAY + config.samplers * generate + config.trainers * max(train, sync)
    elif config.cluster.device == "cpu":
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
        roles=ROLES if config.rollout.workers else {},
    )


def train_parts(config: ResolvedConfig, shape: ModelShape, hardware: Hardware) -> Parts:
    standing = _standing_parts(config, shape, hardware, "train", samples=not config.rollout.workers)
    return trainer.training_peak(_as_on_device(config), shape) | standing


def sync_parts(config: ResolvedConfig, shape: ModelShape, hardware: Hardware, purpose: Purpose) -> Parts:
    state = _trainer_state(config, shape, purpose)
    on_device = {"none": state, "between_phases": {"weights": state["weights"]}, "always": {}}
    parts = dict(on_device[_as_on_device(config).train.offload])
    copy, is_split = _sampler_copy(config, shape, purpose), bool(config.rollout.workers)
    # The largest tensor, as this worker's cast shard and as gathered.
    in_flight = 2 * _largest_tensor_bytes(config, shape) if copy else 0
    parts["weights"] = parts.get("weights", 0) + in_flight
    parts |= {"weight_bucket": _bucket_bytes(config, shape)} if is_split else {"sampler": copy}
    if _as_on_device(config).train.offload == "between_phases" and sum(state.values()) > sum(parts.values()):
        parts = dict(state)  # the phase starts with all of it still on the GPU
    return parts | _standing_parts(config, shape, hardware, purpose, samples=not is_split)


def generate_parts(config: ResolvedConfig, shape: ModelShape, hardware: Hardware, purpose: Purpose) -> Parts:
    """All but the KV cache, which gets what these leave."""
    if purpose == "generate":  # the shards are dropped once the sampler has the weights
        parts = {"sampler": sampler.sampler_weight_bytes(config, shape)}
    elif config.rollout.workers:  # a bucket can arrive while the last tensor, sent alone, is still held
        arriving = _bucket_bytes(config, shape) + _largest_tensor_bytes(config, shape)
        parts = {"sampler": sampler.sampler_weight_bytes(config, shape), "weight_bucket": arriving}
    else:
        parts = trainer.resident_state(config, shape) if _as_on_device(config).train.offload == "none" else {}
        parts["sampler"] = _sampler_copy(config, shape, purpose)
    working = sampler.working_bytes(config, shape, devices.device_bytes(config, hardware), purpose)
    standing = _standing_parts(config, shape, hardware, purpose, samples=True)
    scoring = standing.get("reward_model", 0) + side_models.scoring_bytes(config, shape)
    return parts | working | standing | {"reward_model": scoring}


def host_bytes(config: ResolvedConfig, shape: ModelShape, hardware: Hardware, purpose: Purpose) -> int:
    """RAM on one node of GPUs."""
    offload, per_node = _as_on_device(config).train.offload, devices.workers_per_node(config, hardware)
    offloaded = 0 if offload == "none" else sum(_trainer_state(config, shape, purpose).values())
    if offload == "always" and purpose == "train":
        offloaded += trainer.gradient_bytes(config, shape)
    trainers, samplers = min(per_node, config.trainers), min(per_node, config.samplers)
    held = trainers * offloaded + samplers * side_models.waiting_bytes(config, shape)
    return DRIVER_AND_RAY + per_node * WORKER_PROCESS["cuda"] + held


def _as_on_device(config: ResolvedConfig) -> ResolvedConfig:
    """On a CPU, offloading moves nothing out of the memory that counts. A split has no turns to take."""
    offload = config.train.offload
    moves_nothing = config.cluster.device == "cpu" or (config.rollout.workers and offload == "between_phases")
    return config.replace({"train.offload": "none"}) if moves_nothing and offload != "none" else config


def _largest_tensor_bytes(config: ResolvedConfig, shape: ModelShape) -> int:
    """vLLM takes a layer's experts together."""
    per_layer_embedding = shape.per_layer_vocabulary * shape.per_layer_width
    largest = max(shape.embedding_parameters, per_layer_embedding, shape.expert_parameters)
    return largest * DTYPE_BYTES[config.model.dtype]


def _bucket_bytes(config: ResolvedConfig, shape: ModelShape) -> int:
    return min(WEIGHT_BUCKET_BYTES, shape.parameters * DTYPE_BYTES[config.model.dtype])


def _trainer_state(config: ResolvedConfig, shape: ModelShape, purpose: Purpose) -> Parts:
    if purpose == "train":
        return trainer.resident_state(config, shape)
    return {"weights": shape.parameters * DTYPE_BYTES[config.model.dtype] // config.train.shard_size}


def _sampler_copy(config: ResolvedConfig, shape: ModelShape, purpose: Purpose) -> int:
    shares_weights = (
        config.rollout.backend == "transformers"
        and not config.rollout.workers
        and config.train.shard_size == 1
        and config.train.offload == "none"
        and (purpose == "generate" or (config.model.dtype == "float32" and not config.model.lora_rank))
    )
    return 0 if shares_weights else sampler.sampler_weight_bytes(config, shape)


def library_bytes(config: ResolvedConfig, with_graphs: bool) -> int:
    """GPU memory that torch doesn't count."""
    return CUDA_CONTEXT + NCCL_BUFFERS * (config.cluster.workers != 1) + VLLM_GRAPHS * with_graphs


def _standing_parts(
    config: ResolvedConfig, shape: ModelShape, hardware: Hardware, purpose: Purpose, samples: bool
) -> Parts:
    """What a worker holds in every phase. One that `samples` has a sampler, and the reward models."""
    with_vllm = samples and config.rollout.backend == "vllm"
    waiting = side_models.waiting_bytes(config, shape) if samples else 0
    if config.cluster.device == "cpu":
        return {"overhead": WORKER_PROCESS["cpu"] * (1 + with_vllm), "reward_model": waiting}
    gpu = devices.fullest_gpu(config, hardware)
    overhead = library_bytes(config, with_graphs=with_vllm)
    if with_vllm:
        overhead += sampler.token_count_bytes(config, shape, purpose)
    if hardware.shares_memory:
        overhead += WORKER_PROCESS["cuda"] + DRIVER_AND_RAY + waiting
    return {
        "overhead": overhead,
        "other_processes": gpu.used_bytes if gpu and not devices.is_elsewhere(config, hardware) else 0,
    }
