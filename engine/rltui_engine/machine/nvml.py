"""The NVIDIA driver's account of this machine's GPUs, through NVML, which needs no torch and no CUDA."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pynvml

from rltui_engine.findings import REACHED_AS, refuse
from rltui_engine.machine.hardware import Gpu
from rltui_engine.machine.limits import host_memory


class Device:
    """A GPU or a MIG slice, by number or UUID. A reading is None where NVML can't say, or is not open."""

    def __init__(self, name: str) -> None:
        if name.isdigit():
            handle = _ask(pynvml.nvmlDeviceGetHandleByIndex, int(name))
        else:
            handle = _ask(pynvml.nvmlDeviceGetHandleByUUID, name)
        self._card = self._handle = handle
        self._is_slice = name.startswith("MIG-")
        if self._is_slice:
            self._card = _ask(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, handle)
        elif (mode := _ask(pynvml.nvmlDeviceGetMigMode, handle)) and mode[0]:
            # CUDA gives the first slice of a card in MIG mode, and NVML refuses to measure the whole.
            numbers = range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
            slices = (_ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, each) for each in numbers)
            self._handle, self._is_slice = next((each for each in slices if each is not None), None), True

    def uuid(self) -> str | None:
        """The card's."""
        return _ask(pynvml.nvmlDeviceGetUUID, self._card)

    def name(self) -> str | None:
        return _ask(pynvml.nvmlDeviceGetName, self._handle)

    def memory(self) -> tuple[int, int] | None:
        """Bytes in use and in all."""
        if self._uses_host_memory():
            return host_memory()
        # Only version 2 leaves what the driver keeps for itself out of `used`, as nvidia-smi does.
        query = pynvml.nvmlDeviceGetMemoryInfo
        memory = _ask(query, self._handle, pynvml.nvmlMemory_v2) or _ask(query, self._handle)
        return (memory.used, memory.total) if memory else None

    def utilization(self) -> float | None:
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, self._handle)
        return rates.gpu / 100 if rates else None

    def describe(self, index: int) -> Gpu | None:
        """None for a card that is lost, or not ours to use. A MIG slice has its card's capability."""
        name, memory = self.name(), self.memory()
        capability = _ask(pynvml.nvmlDeviceGetCudaComputeCapability, self._card)
        if not (name and memory and capability):
            return None
        used, total = memory
        return Gpu(
            _short_name(name), total, capability, used, index, self._is_slice, self._uses_host_memory()
        )

    def _uses_host_memory(self) -> bool:
        """NVML calls the memory of such a GPU, a GB10 for one, not supported."""
        try:
            if self._handle is not None:
                pynvml.nvmlDeviceGetMemoryInfo(self._handle)
        except pynvml.NVMLError as problem:
            return problem.value == pynvml.NVML_ERROR_NOT_SUPPORTED
        return False


def open_driver() -> None:
    _ask(pynvml.nvmlInit)


@contextmanager
def _driver() -> Iterator[None]:
    open_driver()
    try:
        yield
    finally:
        _ask(pynvml.nvmlShutdown)


@_driver()
def driver_versions() -> tuple[str | None, str | None]:
    """The driver's own version, and the newest CUDA that it runs."""
    version, cuda = _ask(pynvml.nvmlSystemGetDriverVersion), _ask(pynvml.nvmlSystemGetCudaDriverVersion)
    return version, f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None


@_driver()
def visible_gpus(chosen: str | None) -> list[Gpu]:
    """The GPUs that a run would get: those in `chosen`, or else in CUDA_VISIBLE_DEVICES, or else all."""
    by_uuid = {each.uuid() or "": gpu for index, each in enumerate(_cards()) if (gpu := each.describe(index))}
    listed = os.environ.get("CUDA_VISIBLE_DEVICES") if chosen is None else chosen
    if listed is None:
        return list(by_uuid.values())
    gpus: list[Gpu] = []
    for word in (word.strip() for word in listed.split(",")):
        matches = [
            gpu
            for uuid, gpu in by_uuid.items()
            if word == str(gpu.index) or (word.startswith("GPU-") and uuid.startswith(word))
        ]
        if word.startswith("MIG-") and (gpu := Device(word).describe(len(gpus))):
            matches = [gpu]
        if len(matches) == 1 and matches[0] not in gpus:
            gpus += matches
        elif chosen is None:
            break  # as CUDA does at the first entry that it can't use
        else:
            numbers = ",".join(str(gpu.index) for gpu in by_uuid.values())
            machine = REACHED_AS.get() or "This machine"
            advice = f"Name each at most once, out of {numbers}" if numbers else f"{machine} has none"
            raise refuse("bad-gpus", f"--gpus {chosen}: can't use GPU {word!r}. {advice}.")
    return gpus


@_driver()
def whole_name(name: str) -> str:
    """An entry of CUDA_VISIBLE_DEVICES for vLLM, which unlike CUDA doesn't take the start of a UUID."""
    uuids = (card.uuid() or "" for card in _cards()) if name.startswith("GPU-") else ()
    return next((uuid for uuid in uuids if uuid.startswith(name)), name)


def _cards() -> list[Device]:
    return [Device(str(index)) for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0)]


def _ask(query: Callable[..., Any], *args: Any) -> Any:
    if None not in args:
        with suppress(pynvml.NVMLError):
            return query(*args)
    return None


def _short_name(name: str) -> str:
    words = re.split(r"[- ]", re.sub(r"(\d+G)B", r"\1", name))
    noise = re.compile(r"NVIDIA|GeForce|Tesla|Generation|HBM\w*|SXM\d*|PCIE", re.IGNORECASE)
    return " ".join(word for word in words if not noise.fullmatch(word)) or name
