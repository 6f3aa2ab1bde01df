"""rltui check: every mistake at once, the memory plan, and a fix."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing

from rltui.cli.options import add_config, add_host, add_json, host_of
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.console.report import print_report
from rltui.console.trial import follow_trial
from rltui.state.trial import Trial
from rltui_engine.config.loading import load_config
from rltui_engine.findings import Finding, refuse
from rltui_engine.machine.hardware import detect_hardware, parse_hardware
from rltui_engine.preflight.check import Report, check, check_with
from rltui_engine.records import to_json


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    add_host(parser)
    parser.add_argument(
        "--hardware",
        metavar="SPEC",
        help="plan for a machine that isn't here: cpu, 1xRTX4090, 2x8xH100-80G, or 4xOtherCard-48G",
    )
    parser.add_argument("--gpus", metavar="0,1", help="check for these GPUs only, as `run --gpus` would")
    parser.add_argument(
        "--for",
        dest="purpose",
        choices=("train", "generate"),
        default="train",
        help="generate: only what `generate` and `eval` need",
    )
    parser.add_argument(
        "--trial", action="store_true", help="also rehearse the fullest step, and keep nothing"
    )
    add_json(parser)


def run(args: Namespace) -> int:
    if args.hardware is not None and (args.host or args.gpus is not None):
        raise refuse("usage", "--hardware describes the machine, so it goes with neither --host nor --gpus.")
    if args.trial and (args.hardware is not None or args.purpose != "train"):
        raise refuse(
            "usage", "--trial trains on a real machine, so it goes with neither --hardware nor --for."
        )
    draft = load_config(args.config, args.overrides)
    out = Printer(sys.stdout)
    shown: list[Finding] = []

    def show_errors(so_far: Report) -> None:
        """Prints the quick rules' errors, which needn't wait for the probes."""
        if out.is_terminal and not args.json and args.hardware is None and not so_far.ok:
            shown.extend(finding for finding in so_far.findings if finding.severity == "error")
            out.print_findings(shown)
            print()

    if args.host not in (None, "local"):
        with closing(host_of(args)) as host, Printer(sys.stderr) as line:
            host.on_progress = line.show_status
            report = check_with(draft, lambda each: host.facts(each, args.purpose, args.gpus), args.purpose)
    else:
        hardware = detect_hardware(args.gpus) if args.hardware is None else parse_hardware(args.hardware)
        report = check(draft, hardware, args.purpose, before_probes=show_errors)
    is_tried = args.trial and report.ok
    if is_tried:
        with closing(host_of(args)) as host:
            trial = Trial(host, draft, "config", args.gpus)
            follow_trial(trial, Printer(sys.stderr))
        report = trial.added_to(report)
    if args.json:
        print(
            json.dumps(
                report.to_json() | ({"trial": to_json(report.trial)} if args.trial else {}), default=str
            )
        )
    else:
        print_report(report, args.command_line, out, shown, is_tried)
    return Exit.DONE if report.ok else Exit.REFUSED
