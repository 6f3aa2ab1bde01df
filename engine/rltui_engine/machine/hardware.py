"""The machine to plan for: this one, or one described by `--hardware`."""

from __future__ import annotations

import dataclasses
import difflib
import re
from dataclasses import dataclass
from typing import Any

from rltui_engine.findings import refuse
from rltui_engine.machine.cards import CARDS, Card
from rltui_engine.machine.units import GIB, MIB
from rltui_engine.records import to_json

__all__ = ["CARDS", "Gpu", "Hardware", "detect_hardware", "parse_hardware"]

MOST_GPUS_PER_NODE = 72
UNLISTED_USABLE_SHARE = 0.94  # the least that a listed card has of the memory in its name

_SPEC = re.compile(r"(?:(?:(\d{1,4})[x×])?(\d{1,4})[x×])?([a-z0-9].*)", re.IGNORECASE)
_SIZE = re.compile(r"(.*?)(?:^|[-_ ])([1-9]\d{0,3})\s?G(?:i?B)?", re.IGNORECASE)


@dataclass(frozen=True)
class Gpu:
    name: str
    total_bytes: int
    capability: tuple[int, int] | None  # None for an unlisted card, which is taken to be recent
    used_bytes: int = 0  # held by other processes
    index: int = 0
    is_slice: bool = False  # of a card in MIG mode
    uses_host_memory: bool = False  # it has none of its own, as a GB10


@dataclass(frozen=True)
class Hardware:
    """One node, and how many like it there are. None stands for what isn't known."""

    gpus: tuple[Gpu, ...] = ()
    nodes: int = 1
    planned: bool = False  # described, not detected
    host_bytes: int | None = None  # within the cgroup's limit
    host_free_bytes: int | None = None
    shm_bytes: int | None = None
    cores: int | None = None
    torch_device: str | None = None  # what the installed build is for: "cuda" or "cpu"
    vllm_device: str | None = None  # likewise; None when vLLM is not installed
    torch_cuda: str | None = None  # the CUDA that torch was built with
    driver: str | None = None
    driver_cuda: str | None = None  # the newest CUDA that the driver runs
    missing_tools: tuple[str, ...] = ()  # of those that vLLM and the CPU kernels are compiled with
    has_compiler: bool | None = None  # for train.compile

    @property
    def gpu_count(self) -> int:
        return self.nodes * len(self.gpus)

    @property
    def shares_memory(self) -> bool:
        return any(gpu.uses_host_memory for gpu in self.gpus)

    @property
    def label(self) -> str:
        nodes = f"{self.nodes} × " if self.nodes > 1 else ""
        if not self.gpus:
            return f"CPU, {self.host_bytes / GIB:.0f} GiB" if self.host_bytes else "CPU"
        names = [gpu.name for gpu in self.gpus]
        return nodes + " + ".join(f"{names.count(name)} × {name}" for name in dict.fromkeys(names))

    def to_json(self) -> dict[str, Any]:
        """As `doctor --json` and run.json show it."""
        return to_json(self) | {"label": self.label}


def detect_hardware(gpus: str | None = None) -> Hardware:
    """This machine. `gpus` picks cards as CUDA_VISIBLE_DEVICES does, and takes that variable's place."""
    from rltui_engine.machine import detection, nvml
    from rltui_engine.machine.limits import host_memory, shared_memory, usable_cores

    used, total = host_memory()
    visible, (driver, driver_cuda) = nvml.visible_gpus(gpus), nvml.driver_versions()
    return Hardware(
        gpus=tuple(visible),
        host_bytes=total,
        host_free_bytes=total - used,
        shm_bytes=shared_memory(),
        cores=usable_cores(),
        torch_device=detection.torch_device(),
        vllm_device=detection.vllm_device(),
        torch_cuda=detection.torch_cuda_version(),
        driver=driver,
        driver_cuda=driver_cuda,
        missing_tools=detection.missing_tools(),
        has_compiler=detection.has_compiler(),
    )


def parse_hardware(spec: str) -> Hardware:
    """`cpu`, or [NODESx][GPUSx]CARD, where an unlisted card ends with its memory: 2xMyCard-48G."""
    if spec.strip().lower() == "cpu":
        return Hardware(planned=True, torch_device="cpu")
    match = _SPEC.fullmatch(spec.strip())
    if not match or not spec.isprintable():
        raise refuse("bad-hardware", f"{spec!r} is not hardware. Write cpu, 1xRTX4090 or 2x8xH100-80G.")
    nodes, count = int(match[1] or 1), int(match[2] or 1)
    if not nodes or not 0 < count <= MOST_GPUS_PER_NODE:
        message = f"{spec}: a node has 1 to {MOST_GPUS_PER_NODE} GPUs. Write several nodes as 4x8xH100-80G."
        raise refuse("bad-hardware", message)
    card = _find_card(match[3])
    gpus = tuple(dataclasses.replace(card, index=index) for index in range(count))
    return Hardware(gpus, nodes, planned=True, torch_device="cuda", vllm_device="cuda")


def _find_card(text: str) -> Gpu:
    sized = _SIZE.fullmatch(text)
    name, size = (sized[1], int(sized[2])) if sized else (text, None)
    family = {
        key: card
        for key, card in CARDS.items()
        if _simplified(re.sub(r"-\d+G$", "", key)) == _simplified(name)
    }
    for key, card in family.items():
        if size is None or _has_size(card, size):
            return Gpu(key.replace("-", " "), card.memory_mib * MIB, card.capability)
    if size is None:
        nearest = difflib.get_close_matches(text.upper(), CARDS, n=1)
        advice = f"Did you mean {nearest[0]}?" if nearest else f"Listed: {', '.join(CARDS)}."
        message = f"{text} is not a listed card. {advice} For any other, add its memory: 1x{text}-48G."
        raise refuse("bad-hardware", message)
    capability = next((card.capability for card in family.values()), None)
    return Gpu(f"{name or 'GPU'} {size}G", int(size * GIB * UNLISTED_USABLE_SHARE), capability)


def _simplified(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|rtx|sxm\d?|pcie|[-_ ]", "", name.lower())


def _has_size(card: Card, size: int) -> bool:
    return 0.92 <= card.memory_mib / 1024 / size <= 1.02
