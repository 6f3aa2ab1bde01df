"""Which of the hardware a resolved config runs on."""

from __future__ import annotations

from rltui_engine.config.schema import Config, ResolvedConfig
from rltui_engine.machine.hardware import Gpu, Hardware
from rltui_engine.machine.units import GIB, ceil_div

BFLOAT16_CAPABILITY = (8, 0)
VLLM_CAPABILITY = (7, 5)
AMPLE_SHARED_MEMORY = GIB


def is_elsewhere(config: Config, hardware: Hardware) -> bool:
    """The workers run on a Ray cluster, of which this machine is at best a sample."""
    return config.cluster.address.lower() != "local" and not hardware.planned


def used_gpus(config: ResolvedConfig, hardware: Hardware) -> tuple[Gpu, ...]:
    """Those of the first node."""
    return hardware.gpus[: config.cluster.workers] if config.cluster.device == "cuda" else ()


def fullest_gpu(config: ResolvedConfig, hardware: Hardware) -> Gpu | None:
    return min(used_gpus(config, hardware), key=lambda gpu: gpu.total_bytes - gpu.used_bytes, default=None)


def can_offload(config: Config, hardware: Hardware) -> bool:
    """Whether host RAM is apart from the devices' memory."""
    return config.cluster.device == "cuda" and not hardware.shares_memory


def oldest_gpu_below(capability: tuple[int, int], config: ResolvedConfig, hardware: Hardware) -> Gpu | None:
    too_old = (gpu for gpu in used_gpus(config, hardware) if gpu.capability and gpu.capability < capability)
    return min(too_old, key=lambda gpu: gpu.capability or capability, default=None)


def workers_per_node(config: ResolvedConfig, hardware: Hardware) -> int:
    if config.cluster.device == "cuda":
        return len(used_gpus(config, hardware)) or 1
    return config.cluster.workers


def node_count(config: ResolvedConfig, hardware: Hardware) -> int:
    return ceil_div(config.cluster.workers, workers_per_node(config, hardware))


def device_bytes(config: ResolvedConfig, hardware: Hardware) -> int | None:
    """One worker's GPU memory, or its share of the RAM."""
    if config.cluster.device == "cuda":
        gpu = fullest_gpu(config, hardware)
        return gpu.total_bytes if gpu else None
    if hardware.host_bytes is None or is_elsewhere(config, hardware):
        return None
    return max(1, hardware.host_bytes // config.cluster.workers)
