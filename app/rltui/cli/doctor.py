"""rltui doctor: versions, devices and what to install, and with --trial a tiny run."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from rltui.cli.options import add_host, add_json, add_overrides, host_of
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.hosts.base import Host
from rltui.text import format_bytes, plural
from rltui_engine.findings import Finding, has_errors, refuse
from rltui_engine.machine.hardware import Hardware
from rltui_engine.records import from_json, to_json


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--trial", action="store_true", help="also train a tiny model, stage by stage")
    add_overrides(parser)
    parser.add_argument("--gpus", metavar="0,1", help="use only these GPUs for the trial")
    add_host(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    if not args.trial and (args.overrides or args.gpus is not None):
        raise refuse("usage", "Settings and --gpus are for the trial. Add --trial.")
    out = Printer(sys.stdout)
    with closing(host_of(args)) as host:
        examined = host.doctor()
        if not args.json:
            _print(examined, out, with_folders=not args.trial)  # a trial's output is for others to read too
        if args.trial:
            examined |= _try_machine(host, examined, args, out)
    if args.json:
        print(json.dumps(examined))
    elif examined["ok"]:
        out.print([("✓", "good"), (" Nothing here stands in the way of a run.", "")])
    return Exit.DONE if examined["ok"] else Exit.REFUSED


def _try_machine(host: Host, examined: dict[str, Any], args: Namespace, out: Printer) -> dict[str, Any]:
    """Runs the trial, and returns what it changes in the JSON. Its imports would slow a plain `doctor`."""
    from rltui.console.report import mended_command
    from rltui.console.trial import follow_trial
    from rltui.state.trial import Trial
    from rltui_engine.config.loading import Draft

    trial = Trial(host, Draft().with_overrides(args.overrides), "machine", args.gpus)
    follow_trial(trial, Printer(sys.stderr) if args.json else out)
    if not args.json:
        out.print_findings(trial.remarks)
        if trial.fix:
            out.print("Try:", mended_command(args.command_line, trial.fix))
    return {
        "ok": examined["ok"] and not has_errors(trial.findings),
        "findings": examined["findings"] + to_json(trial.findings),
        "fix": trial.fix,
        "trial": to_json(trial.state.stages),
    }


def _print(examined: dict[str, Any], out: Printer, with_folders: bool) -> None:
    folders = [("runs", examined["home"]), ("cache", examined["cache"])] if with_folders else []
    for name, text in (*_rows(examined), *folders):
        out.print([(f"{name:<14}", "dim"), (text, "")])
    print()
    out.print_findings(from_json(examined["findings"], list[Finding]))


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
