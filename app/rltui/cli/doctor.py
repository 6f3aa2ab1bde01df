"""rltui doctor: versions, devices and what to install."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from rltui.cli.options import add_host, add_json, host_of
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.text import format_bytes, plural
from rltui_engine.findings import Finding
from rltui_engine.machine.hardware import Hardware
from rltui_engine.records import from_json


def add_arguments(parser: ArgumentParser) -> None:
    add_host(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    with closing(host_of(args)) as host:
        examined = host.doctor()
    if args.json:
        print(json.dumps(examined))
    else:
        _print(examined)
    return Exit.DONE if examined["ok"] else Exit.REFUSED


def _print(examined: dict[str, Any]) -> None:
    out = Printer(sys.stdout)
    for name, text in _rows(examined):
        out.print([(f"{name:<14}", "dim"), (text, "")])
    print()
    out.print_findings(from_json(examined["findings"], list[Finding]))
    if examined["ok"]:
        out.print([("✓", "good"), (" Nothing here stands in the way of a run.", "")])


def _rows(examined: dict[str, Any]) -> Iterator[tuple[str, str]]:
    hardware = from_json(examined["hardware"], Hardware)
    yield "python", f"{examined['python']} on {examined['platform']}"
    builds = {"torch": (examined["torch_cuda"] and f"CUDA {examined['torch_cuda']}") or "CPU"}
    builds["vllm"] = (hardware.vllm_device or "").upper()
    for name, version in examined["versions"].items():
        build = f", built for {builds[name]}" if builds.get(name) else ""
        yield name, version + build if version else "not installed"
    if examined["driver"]:
        yield "driver", f"{examined['driver']}, up to CUDA {examined['driver_cuda']}"
    for gpu in hardware.gpus:
        capability = ".".join(map(str, gpu.capability or ()))
        memory = f"{format_bytes(gpu.used_bytes)} of {format_bytes(gpu.total_bytes)} in use"
        yield f"GPU {gpu.index}", f"{gpu.name}, compute capability {capability}, {memory}"
    yield "CPU", plural(hardware.cores or 0, "core")
    yield "RAM", f"{format_bytes(hardware.host_free_bytes)} free of {format_bytes(hardware.host_bytes)}"
    yield "/dev/shm", format_bytes(hardware.shm_bytes)
    yield "runs", examined["home"]
    yield "cache", examined["cache"]
