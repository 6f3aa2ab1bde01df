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
    """The whole GPU through NVML, which counts vLLM's memory and CUDA's own as well as torch's."""

    def __init__(self) -> None:
        nvml.open_driver()
        self._device = nvml.Device(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip())
        self._cuda: ModuleType | None = None
        self._peak = self._torch_peak = 0

    def use_torch(self, cuda: ModuleType) -> None:
        """Call once CUDA is up: torch knows for certain which GPU this is, and sees short peaks."""
        certain = nvml.Device(f"GPU-{cuda.get_device_properties(0).uuid}")
        if certain.uuid() and not os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith("MIG-"):
            self._device = certain
        self._cuda = cuda

    def read(self) -> dict[str, Any]:
        used, total = self._device.memory() or self._torch_memory()
        if used is not None:
            self._peak = max(self._peak, used + self._missed_peak())
        return {
            "name": self._device.name() or (self._cuda.get_device_name(0) if self._cuda else "GPU"),
            "used_bytes": used,
            "peak_bytes": min(self._peak, total) if total else None,
            "total_bytes": total,
            "utilization": self._device.utilization(),
        }

    def _torch_memory(self) -> tuple[int | None, int | None]:
        if self._cuda:  # no cudaMemGetInfo here: a CUDA call from this thread can break graph capture
            return self._cuda.memory_reserved(0), self._cuda.get_device_properties(0).total_memory
        return None, None

    def _missed_peak(self) -> int:
        """How far torch's allocator rose above its present size since the last reading."""
        if self._cuda is None:
            return 0
        figures = self._cuda.memory_stats_as_nested_dict(0)["reserved_bytes"]["all"]
        risen, self._torch_peak = figures["peak"] > self._torch_peak, figures["peak"]
        return figures["peak"] - figures["current"] if risen else 0
