"""Turns a fault into a few lines: what failed, where, the likely cause and the overrides that address it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.findings import Refusal
from rltui_engine.runs import advice

LONGEST_QUOTE = 300


class RunFailure(Exception):
    """Ends a run as `failed`. `fix` holds overrides for `rltui resume`; `details` go to the log."""

    def __init__(self, code: str, message: str, fix: list[str] | None = None, details: str = "") -> None:
        super().__init__(code, message, fix, details)
        self.code = code
        self.message = message
        self.fix = fix
        self.details = details

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Fault:
    kind: Literal["exception", "worker-died", "worker-frozen", "driver-error"]
    text: str  # a traceback, or whatever else is known
    phase: str | None = None
    rank: int | None = None
    step: int | None = None


_ACTIVITIES = {
    "queued": "while waiting for its turn",
    "starting": "while starting",
    "loading": "while loading the model",
    "checkpoint": "while saving a checkpoint",
}


def place(phase: str | None, step: Any = None, rank: int | None = None) -> str:
    """Such as " on rank 1 in the train phase of step 12"."""
    where = "" if rank is None else f" on rank {rank}"
    if not phase:
        return where
    if phase in _ACTIVITIES:
        return f"{where} {_ACTIVITIES[phase]}"
    return f"{where} in the {phase} phase" + (f" of step {step}" if step else "")


def explained(problem: BaseException, traceback: str) -> RunFailure | None:
    """The failure of an exception that already speaks to the user."""
    if isinstance(problem, RunFailure):
        return RunFailure(problem.code, problem.message, problem.fix, problem.details or traceback)
    if isinstance(problem, Refusal):
        return RunFailure(problem.findings[0].code, str(problem), problem.fix, traceback)
    return None


Remedy = str | Callable[[ResolvedConfig, str], advice.Advice]

# In order: running out of something also breaks the collectives, so those come last.
_SIGNS: list[tuple[str, str, str, Remedy]] = [
    (
        "shared-memory-full",
        r"(?:creating|extend|attaching to) (?:shared memory segment )?/dev/shm|/dev/shm\S* .*No space left"
        r"|insufficient shared memory",
        "Shared memory (/dev/shm) ran out",
        "Enlarge it (in Docker: --shm-size=16g), or try again with NCCL_SHM_DISABLE=1 set.",
    ),
    (
        "disk-full",
        r"No space left on device|Disk quota exceeded|File too large|unexpected pos \d+ vs \d+"
        r"|PytorchStreamWriter failed writing",
        "The disk filled up",
        advice.disk,
    ),
    (
        "gpu-out-of-memory",
        r"CUDA out of memory|CUDA error:? out of memory|Cuda failure (?:\d+ )?'out of memory'"
        r"|(?:torch|cuda)\.OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation"
        r"|Free memory on device .* is less than desired",
        "GPU memory ran out",
        advice.gpu_memory,
    ),
    (
        "kv-cache-too-small",
        r"No available memory for the cache blocks|larger than the available KV cache memory",
        "vLLM had no room for one sequence",
        advice.kv_cache,
    ),
    (
        "host-out-of-memory",
        r"running low on memory|DefaultCPUAllocator: (?:can't allocate|not enough) memory|std::bad_alloc"
        r"|Cannot allocate memory|^\S*(?<!OutOf)MemoryError\b|\boom_kill\b|killed for host RAM",
        "Host RAM (not GPU memory) ran out",
        advice.host_memory,
    ),
    (
        "nccl-peer-access",
        r"peer access is not supported|peer mapping resources exhausted|cudaErrorPeerAccess|P2P is disabled",
        "The GPUs could not reach each other's memory",
        "This is NCCL's peer access, not a lack of memory. Try again with NCCL_P2P_DISABLE=1 set.",
    ),
    (
        "collective-timeout",
        r"Watchdog caught collective operation timeout|NCCL.*time[d ]*out|Timed out waiting \d+ms"
        r"|DistStoreError|wait timeout after",
        "The workers timed out waiting for each other",
        advice.collective_timeout,
    ),
    (
        "collective-failed",
        r"NCCL error|nccl(?:System|Internal|Remote|UnhandledCuda)Error|gloo.*Connection (?:closed|reset)",
        "The workers lost contact with each other",
        advice.collective_failed,
    ),
    (
        "gpu-fault",
        r"uncorrectable ECC|fallen off the bus|GPU is lost|busy or unavailable",
        "The GPU stopped working",
        "Look at nvidia-smi and dmesg, then choose other cards with --gpus.",
    ),
]


def diagnose(fault: Fault, config: ResolvedConfig | None) -> RunFailure:
    failure = partial(RunFailure, details=fault.text)
    where = place(fault.phase, fault.step, fault.rank)
    worker = "A worker" if fault.rank is None else f"The worker of rank {fault.rank}"
    when = place(fault.phase, fault.step)
    if fault.kind == "worker-frozen":
        cause = "It was suspended, its machine is swapping, or its GPU hangs."
        return failure("worker-frozen", f"{worker} froze{when} and stopped answering. {cause}")
    for code, sign, headline, remedy in _SIGNS:
        if re.search(sign, fault.text, re.IGNORECASE | re.MULTILINE):
            if config is None:  # the run failed before it had read its settings
                return failure(code, f"{headline}{where}.")
            found = advice.Advice(remedy) if isinstance(remedy, str) else remedy(config, fault.phase or "")
            return failure(code, f"{headline}{where}. {found.text}", found.fix)
    if fault.kind == "worker-died":
        # Ray's own account names the OOM killer whatever happened, so it is no evidence.
        cause = "A signal ended it (someone's kill, or the kernel's if host RAM ran out), or it crashed."
        return failure("worker-died", f"{worker} died{when}. {cause}")
    code, who = ("driver-error", "The driver") if fault.kind == "driver-error" else ("worker-error", worker)
    return failure(code, f"{who} failed{when}: {last_error(fault.text)}")


def last_error(traceback: str) -> str:
    """The line of a traceback that says what was raised."""
    lines = [line for line in re.sub(r"\x1b\[[\d;]*m", "", traceback).splitlines() if line.strip()]
    raised = [line for line in lines if re.match(r"[\w.]*(?:Error|Exception|Exit|Refusal)\b(?::|$)", line)]
    line = (raised or lines or ["no reason was given"])[-1].strip()
    return line if len(line) <= LONGEST_QUOTE else line[: LONGEST_QUOTE - 1] + "…"
