"""rltui presets: list them, or print one."""

from __future__ import annotations

import difflib
import json
import sys
import textwrap
from argparse import ArgumentParser, Namespace

from rltui.cli.options import add_json
from rltui.console.printer import WIDEST_TEXT, Printer
from rltui.drawing.table import GAP, cells, column_widths, table
from rltui.text import one_line, plain
from rltui_engine.config.catalogue import Preset, list_presets, read_preset
from rltui_engine.config.presets import preset_files
from rltui_engine.config.secrets import scrubbed
from rltui_engine.encoding import UNICODE, read_text
from rltui_engine.findings import refuse


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="print this preset's YAML")
    add_json(parser)


def run(args: Namespace) -> None:
    if args.name is None and args.json:
        print(json.dumps([preset.to_json() for preset in list_presets()]))
    elif args.name is None:
        _print_table(list_presets())
    else:
        _print_one(args.name, args.json)


def _print_one(name: str, as_json: bool) -> None:
    files = preset_files()
    if name not in files:
        nearest = difflib.get_close_matches(name, files, n=1)
        advice = f"Did you mean {nearest[0]}?" if nearest else "`rltui presets` lists them."
        raise refuse("config-not-found", f"No preset is called {name}. {advice}")
    text = read_text(files[name], (*UNICODE, "latin_1"))  # any bytes pass for the last, so any file is shown
    preset = read_preset(name, files[name])
    text = scrubbed(text, preset.draft.values)
    if as_json:
        print(json.dumps(preset.to_json() | {"yaml": text}))
    else:
        print(plain(text) if sys.stdout.isatty() else text, end="" if text.endswith("\n") else "\n")


def _print_table(presets: list[Preset]) -> None:
    out = Printer(sys.stdout)
    names = [[*cells(each.name, ink="bold"), *cells(each.hardware or "", ink="dim")] for each in presets]
    indent = sum(width + GAP for width in column_widths(names))
    room = max(24, min(out.width, WIDEST_TEXT + 20) - indent) if out.is_terminal else 10_000
    rows = []
    for name, preset in zip(names, presets, strict=True):
        first, *rest = textwrap.wrap(one_line(preset.description), room) or [""]
        rows += [name + cells(first), *(cells("", "", text) for text in rest)]
    out.print(*table(rows))
    if out.is_terminal:
        out.print("", "`rltui presets NAME` prints one, and `rltui check NAME` tries it here.")
