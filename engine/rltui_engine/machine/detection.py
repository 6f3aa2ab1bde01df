"""Reads this machine's devices, limits and libraries, without importing any of those libraries."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rltui_engine.findings import refuse


class FoundGpu(NamedTuple):
    name: str
    total_bytes: int
    capability: tuple[int, int]
    used_bytes: int
    number: int


@contextlib.contextmanager
def nvidia_driver() -> Iterator[Any]:
    """NVML, or None where there is no working driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield None
        return
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def visible_gpus(chosen: str | None) -> list[FoundGpu]:
    by_uuid = _all_gpus()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES") if chosen is None else chosen
    if listed is None:
        return list(by_uuid.values())
    gpus: list[FoundGpu] = []
    for word in (word.strip() for word in listed.split(",")):
        matches = [
            gpu
            for uuid, gpu in by_uuid.items()
            if word == str(gpu.number) or (word.startswith("GPU-") and uuid.startswith(word))
        ]
        if word.startswith("MIG-"):
            matches = _gpu_slice(word, number=len(gpus))
        if len(matches) == 1 and matches[0] not in gpus:
            gpus += matches
        elif chosen is None:
            break  # as CUDA does at the first entry that it can't use
        else:
            numbers = ",".join(str(gpu.number) for gpu in by_uuid.values())
            advice = f"Name each at most once, out of {numbers}" if numbers else "This machine has none"
            raise refuse("bad-gpus", f"--gpus {chosen}: can't use GPU {word!r}. {advice}.")
    return gpus


def _all_gpus() -> dict[str, FoundGpu]:
    found: dict[str, FoundGpu] = {}
    with nvidia_driver() as nvml:
        for number in range(nvml.nvmlDeviceGetCount() if nvml else 0):
            with contextlib.suppress(nvml.NVMLError):  # a card that is lost, or not ours to use
                handle = nvml.nvmlDeviceGetHandleByIndex(number)
                found[nvml.nvmlDeviceGetUUID(handle)] = _describe(nvml, handle, handle, number)
    return found


def _gpu_slice(uuid: str, number: int) -> list[FoundGpu]:
    """A MIG slice has memory of its own, and its card's capability."""
    with nvidia_driver() as nvml:
        if nvml:
            with contextlib.suppress(nvml.NVMLError):
                handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
                return [
                    _describe(nvml, handle, nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle), number)
                ]
    return []


def _describe(nvml: Any, handle: Any, card: Any, number: int) -> FoundGpu:
    total, used = _gpu_memory(nvml, handle)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(card)
    return FoundGpu(_short_name(nvml.nvmlDeviceGetName(handle)), total, (major, minor), used, number)


def _gpu_memory(nvml: Any, handle: Any) -> tuple[int, int]:
    try:
        # Only this version leaves what the driver keeps for itself out of `used`.
        memory = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
    except nvml.NVMLError:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    return int(memory.total), int(memory.used)


def _short_name(name: str) -> str:
    words = re.split(r"[- ]", re.sub(r"(\d+G)B", r"\1", name))
    noise = re.compile(r"NVIDIA|GeForce|Tesla|Generation|HBM\w*|SXM\d*|PCIE", re.IGNORECASE)
    return " ".join(word for word in words if not noise.fullmatch(word)) or name


def shared_memory() -> int | None:
    try:
        return shutil.disk_usage("/dev/shm").total
    except OSError:
        return None


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _package_file(package: str, name: str) -> str | None:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    try:
        return Path(spec.origin).with_name(name).read_text()
    except OSError:
        return ""


def torch_cuda_version() -> str | None:
    match = re.search(
        r"""^cuda\b.*= ['"]([\d.]+)""", _package_file("torch", "version.py") or "", re.MULTILINE
    )
    return match[1] if match else None


def torch_device() -> str | None:
    return ("cuda" if torch_cuda_version() else "cpu") if is_installed("torch") else None


def vllm_device() -> str | None:
    """vLLM's kernels are built against torch's, so its device is torch's unless its version says CPU."""
    version = _package_file("vllm", "_version.py")
    if version is None:
        return None
    return "cpu" if re.search(r"[+.]cpu", version) else torch_device()
