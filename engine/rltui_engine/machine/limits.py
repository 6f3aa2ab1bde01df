"""What this process may use of its machine: a container or a Slurm job gets less than the host has."""

import math
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

ProcessState = Literal["gone", "stopped", "busy", "idle"]

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        quota = _numbers(folder / "cpu.max") or [
            *_numbers(folder / "cpu.cfs_quota_us"),
            *_numbers(folder / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and min(quota) > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def host_memory() -> tuple[int, int]:
    """Bytes in use and in all, of the tightest cgroup limit or else of the machine."""
    memory = psutil.virtual_memory()
    used, total = memory.total - memory.available, memory.total
    for folder in _cgroups("memory"):
        limit = _numbers(folder / "memory.max") or _numbers(folder / "memory.limit_in_bytes")
        usage = _numbers(folder / "memory.current") or _numbers(folder / "memory.usage_in_bytes")
        if limit and usage and limit[0] < total:
            figures = _figures(folder / "memory.stat")
            reclaimable = sum(figures.get(name, 0) for name in ("active_file", "inactive_file"))
            used, total = max(usage[0] - reclaimable, 0), limit[0]
    return used, total


def shared_memory() -> int | None:
    with suppress(OSError):
        return shutil.disk_usage("/dev/shm").total
    return None


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for memory since it booted."""
    return _figures(Path("/proc/vmstat")).get("oom_kill", 0)


def interface_of(address: str) -> str | None:
    for name, entries in psutil.net_if_addrs().items():
        if any(e.address == address for e in entries if e.family in (socket.AF_INET, socket.AF_INET6)):
            return name
    return None


def process_state(pid: int) -> ProcessState:
    """Watches a process for a second, to tell one that computes or reads from one that is frozen."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return "gone"
        if process.status() == psutil.STATUS_STOPPED:
            return "stopped"
        working = process.cpu_percent(interval=1) > 10
        waiting = process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    except psutil.NoSuchProcess:
        return "gone"
    return "busy" if working or waiting else "idle"


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 2 or 1. A limit on any of them binds."""
    for line in _text(CGROUP_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
            own = Path(path.lstrip("/"))
            yield from (root / folder for folder in (own, *own.parents))


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""


def _numbers(path: Path) -> list[int]:
    """The numbers in a cgroup's file: none if it is missing or says "max"."""
    with suppress(ValueError):
        return [int(word) for word in _text(path).split()]
    return []


def _figures(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _text(path).splitlines())}
