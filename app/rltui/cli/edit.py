"""`rltui edit`: the editor, with live validation."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_config, add_host, host_of, wants_ui
from rltui.text import command_line
from rltui_engine.config.loading import load_config
from rltui_engine.findings import Refusal, refuse
from rltui_engine.machine.hardware import parse_hardware
from rltui_engine.preflight.wording import draft_findings


def add_arguments(parser: ArgumentParser) -> None:
    add_config(parser)
    add_host(parser)
    parser.add_argument("--hardware", metavar="SPEC", help="plan for other hardware, such as 8xA100-80G")


def run(args: Namespace) -> int:
    source = load_config(args.config)
    draft = source.with_overrides(args.overrides)
    # A bad value has a field to be mended in, and a file's mistake has $EDITOR. These have neither.
    findings, in_file = draft_findings(draft), draft_findings(source)
    stray = [each for each in findings if each not in in_file and each.code != "bad-value"]
    if stray or not draft.readable:
        raise Refusal(*(stray or findings))
    hardware = parse_hardware(args.hardware) if args.hardware else None
    if not wants_ui(args):
        check = command_line("check", args.config, *args.overrides)
        raise refuse(
            "no-terminal", f"The editor needs a terminal. `{check}` gives the same findings as text."
        )
    from rltui.app import open_app
    from rltui.screens.editor import Editor

    return open_app(lambda: Editor(draft, hardware), host_of(args))
