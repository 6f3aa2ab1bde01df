"""Stands in for the NVIDIA driver behind NVML, with the refusals of the real one."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml

from rltui_engine.machine.units import GIB


@dataclass(eq=False)
class Card:
    name: str = "NVIDIA H100 80GB HBM3"
    capability: tuple | None = (9, 0)
    used: int = 0
    total: int | None = 80 * GIB  # None if it uses the host's
    slices: dict = field(default_factory=dict)  # by their number, in MIG mode


def fake_driver(monkeypatch, cards, driver="580.95", cuda=13000):
    """Card N has the UUID GPU-Nabc, and its slice M has MIG-NM."""
    named = {f"GPU-{n}abc": card for n, card in enumerate(cards)}
    named |= {f"MIG-{n}{m}": each for n, card in enumerate(cards) for m, each in card.slices.items()}

    def found(value, code=pynvml.NVML_ERROR_NOT_FOUND):
        if not value:
            raise pynvml.NVMLError(code)
        return value

    def memory(card, version=None):
        found(not card.slices, pynvml.NVML_ERROR_NO_PERMISSION)
        return SimpleNamespace(total=found(card.total, pynvml.NVML_ERROR_NOT_SUPPORTED), used=card.used)

    fakes = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "SystemGetDriverVersion": lambda: driver,
        "SystemGetCudaDriverVersion": lambda: cuda,
        "DeviceGetCount": lambda: len(cards),
        "DeviceGetHandleByIndex": cards.__getitem__,
        "DeviceGetHandleByUUID": lambda uuid: found(named.get(uuid)),
        "DeviceGetUUID": lambda card: next(uuid for uuid in named if named[uuid] is card),
        "DeviceGetName": lambda card: card.name,
        "DeviceGetCudaComputeCapability": lambda card: found(card.capability),
        "DeviceGetMemoryInfo": memory,
        "DeviceGetUtilizationRates": lambda card: found(None, pynvml.NVML_ERROR_NOT_SUPPORTED),
        "DeviceGetMigMode": lambda card: [int(bool(card.slices))] * 2,
        "DeviceGetMaxMigDeviceCount": lambda card: 7,
        "DeviceGetMigDeviceHandleByIndex": lambda card, number: found(card.slices.get(number)),
        "DeviceGetDeviceHandleFromMigDeviceHandle": lambda part: next(
            c for c in cards if part in c.slices.values()
        ),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", fake)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
