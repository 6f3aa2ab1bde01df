"""Measures a worker's device for its `device` events. A meter needs no torch, so it starts before torch."""

import os
import resource
from types import ModuleType
from typing import Any, Protocol

import psutil

from rltui_engine.machine import nvml
from rltui_engine.machine.limits import host_memory


class Meter(Protocol):
    def read(self) -> dict[str, Any]:
        """Memory in bytes, with the peak since the worker started; utilization from 0 to 1."""


class CpuMeter:
    """The worker's own RAM, and how busy it keeps its share of the cores."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._process = psutil.Process()
        self._process.cpu_percent()

    def read(self) -> dict[str, Any]:
        used = self._process.memory_info().rss
        return {
            "name": "CPU",
            "used_bytes": used,
            "peak_bytes": max(used, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024),
            "total_bytes": host_memory()[1],
            "utilization": round(min(self._process.cpu_percent() / 100 / self._cores, 1.0), 3),
        }


class GpuMeter:
    """The whole GPU through NVML, which counts vLLM's memory and CUDA's own as well as torch's.

    `read` runs on the heartbeat's thread, and must never call torch. Its allocator's statistics take the
    allocator's lock while they hold the GIL, and vLLM's sleep mode takes the two the other way round.
    """

    def __init__(self) -> None:
        nvml.open_driver()
        self._device = nvml.Device(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip())
        self._cuda: ModuleType | None = None
        self._peak = self._peak_in_calls = self._reserved_peak = 0
        self._torch_name = "GPU"
        self._torch_memory: tuple[int, int] | None = None

    def use_torch(self, cuda: ModuleType) -> None:
        """Call once CUDA is up: torch knows for certain which GPU this is, and sees short peaks."""
        properties = cuda.get_device_properties(0)
        certain = nvml.Device(f"GPU-{properties.uuid}")
        if certain.uuid() and not os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-"):
            self._device = certain
        self._cuda, self._torch_name, self._torch_total = cuda, properties.name, properties.total_memory
        self.after_call()

    def after_call(self) -> None:
        """On the worker's own thread, notes how far torch's allocator rose above its present size."""
        if self._cuda is None:
            return
        reserved = self._cuda.memory_stats_as_nested_dict(0)["reserved_bytes"]["all"]
        self._torch_memory = reserved["current"], self._torch_total
        if reserved["peak"] > self._reserved_peak:
            used, _ = self._device.memory() or self._torch_memory
            self._peak_in_calls = max(self._peak_in_calls, used + reserved["peak"] - reserved["current"])
        self._reserved_peak = reserved["peak"]

    def read(self) -> dict[str, Any]:
        used, total = self._device.memory() or self._torch_memory or (None, None)
        self._peak = max(self._peak, self._peak_in_calls, used or 0)
        return {
            "name": self._device.name() or self._torch_name,
            "used_bytes": used,
            "peak_bytes": min(self._peak, total) if total else None,
            "total_bytes": total,
            "utilization": self._device.utilization(),
        }
