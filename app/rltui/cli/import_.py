"""rltui import: another trainer's config as ours, an account of every key, and the check."""

from __future__ import annotations

import json
import math
import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterator, Mapping
from pathlib import Path

from rltui.cli.options import add_json
from rltui.console.printer import REMARK, Printer
from rltui.console.report import print_report
from rltui.drawing.lines import Line
from rltui.text import command_line, one_line, plural
from rltui_engine.config.loading import Draft, load_text
from rltui_engine.config.schema import Config, Purpose
from rltui_engine.config.secrets import has_secrets, scrubbed
from rltui_engine.config.setting import AUTO
from rltui_engine.findings import Refusal, note, refuse, warning
from rltui_engine.importers.conversion import Conversion
from rltui_engine.importers.output import to_text
from rltui_engine.importers.trainers import TRAINERS, import_config
from rltui_engine.machine.hardware import Hardware, detect_hardware, parse_hardware
from rltui_engine.preflight.check import check

RAW_ARGUMENTS = True
ASSUMED_CARD = "H100-80G"  # no trainer's config names its card
GPUS_PER_NODE = 8
MOST_NAMES = 12  # of ignored keys with one reason; a whole verl config has hundreds

_EXAMPLES = """\
examples:
  rltui import verl run.sh --output run.yaml    (reads it, and runs none of it)
  rltui import verl KEY=VALUE…                  (in place of verl, in a script)
  rltui import trl recipe.yaml --workers 8
  rltui import chatlearn grpo.yaml
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s verl|trl|chatlearn FILE | ARGS… [--workers N] [--output FILE] [--json]"
    parser.epilog, parser.formatter_class = _EXAMPLES, RawDescriptionHelpFormatter
    parser.add_argument("trainer", type=str.lower, choices=TRAINERS, help="whose config it is")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="the GPUs it ran on; TRL's batch sizes need it"
    )
    parser.add_argument("--output", metavar="FILE", help="write the config here, and not to stdout")
    add_json(parser)


def run(args: Namespace) -> None:
    """Converts and checks. It exits with 0 whatever the check finds: the import itself has worked."""
    if args.workers is not None and not 0 < args.workers < 1_000_000:
        raise refuse("usage", f"--workers is a number of GPUs, from 1; got {args.workers}.")
    conversion = import_config(args.trainer, [word for word in args.rest if word != "--"], args.workers)
    path = Path(os.path.abspath(os.path.expanduser(args.output))) if args.output else None
    folder = path.parent if path else None
    text = to_text(conversion, folder)
    if path:
        _write(path, text, has_secrets(conversion.values))
    draft = load_text(text, args.output or "the imported config", folder)
    if args.json:
        report = check(draft, _implied_hardware(draft.config)[0], conversion.purpose)
        print(json.dumps(conversion.to_json() | {"check": report.to_json()}, default=str))
        return

    print(scrubbed(text, conversion.values) if args.output else text, end="", flush=True)
    out = Printer(sys.stdout if path else sys.stderr)  # so that stdout can be sent to a file
    advice = TRAINERS[args.trainer].advice
    out.print("", *_account(conversion, advice, out))
    passes = _print_check(draft, conversion.purpose, args.output or "FILE", out)
    if any(advice in why for why in conversion.unsupported.values()):
        out.print(
            "", *out.finding(warning("import-undecided", f"Only the shell knows some values. {advice}"))
        )
    else:
        out.print("", _next_step(conversion, args.output, passes))


def _print_check(draft: Draft, purpose: Purpose, file: str, out: Printer) -> bool:
    hardware, spec = _implied_hardware(draft.config)
    command = ["check", file, *(["--hardware", spec] if spec else [])]
    command += ["--for", purpose] if purpose != "train" else []
    guess = "cards and their number are" if draft.config.cluster.workers == AUTO else "card is"
    assumed = f" (the {guess} assumed)" if spec else ""
    out.print("", [(command_line(*command), "bold"), (assumed, "")])
    report = check(draft, hardware, purpose)
    print_report(report, command, out)
    return report.ok


def _write(path: Path, text: str, private: bool) -> None:
    if path.is_file() and path.read_bytes() not in (b"", text.encode()):
        raise refuse(
            "output-exists", f"{path} exists and would be changed. Delete it, or name another --output."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600 if private else 0o666)
    path.write_text(text, encoding="utf-8")


def _implied_hardware(config: Config) -> tuple[Hardware, str | None]:
    """This machine if it has the GPUs; else a plan for as many, with its --hardware spec."""
    here = detect_hardware()
    workers = config.cluster.workers
    if isinstance(workers, str):  # the source didn't tell, so take a number that its layout divides
        sizes = (config.rollout.tensor_parallel, config.train.shard_size)
        group = math.lcm(*(size for size in sizes if isinstance(size, int)))
        workers = math.lcm(group, here.gpu_count or GPUS_PER_NODE)
    if config.cluster.device == "cpu" or here.gpu_count >= workers:
        return here, None
    nodes = -(-workers // GPUS_PER_NODE)
    spec = f"{nodes}x{GPUS_PER_NODE}x{ASSUMED_CARD}" if nodes > 1 else f"{workers}x{ASSUMED_CARD}"
    try:
        return parse_hardware(spec), spec
    except Refusal:  # more nodes than a spec can name
        return here, None


def _account(conversion: Conversion, advice: str, out: Printer) -> Iterator[Line | str]:
    counts = (len(conversion.mapped), len(conversion.ignored), len(conversion.unsupported))
    summary = "{} mapped, {} ignored, {} unsupported".format(*counts)
    yield [(f"{plural(sum(counts), conversion.title + ' key')}: {summary}", "bold")]
    width = min(max(map(len, conversion.mapped), default=0), max(0, out.width - 34))
    for key, settings in conversion.mapped.items():
        yield f"  {one_line(key):<{width}} → {', '.join(settings)}"
    for why, keys in _by_reason(conversion.ignored, MOST_NAMES).items():
        yield from out.paragraph(f"Ignored: {keys}. {why}", REMARK, "dim")
    for text in conversion.notes:
        yield from out.finding(note("import-assumed", text))
    for why, keys in _by_reason(conversion.unsupported, len(conversion.unsupported)).items():
        brief = why.replace(f" {advice}", "")  # said once, at the end
        yield from out.finding(warning("import-unsupported", f"Unsupported: {keys}. {brief}"))


def _by_reason(reasons: Mapping[str, str], most: int) -> dict[str, str]:
    keys: dict[str, list[str]] = {}
    for key, why in reasons.items():
        keys.setdefault(one_line(why), []).append(one_line(key, 120))
    return {
        why: ", ".join(names[:most]) + (f" and {len(names) - most} more (see --json)" if names[most:] else "")
        for why, names in keys.items()
    }


def _next_step(conversion: Conversion, output: str | None, passes: bool) -> str:
    if not output:
        return "Add --output FILE to save the config."
    if not passes:
        command = command_line("edit", output)
    elif conversion.purpose == "generate":
        command = command_line("generate", output, "--output", "responses.parquet")
    else:
        command = command_line("run", output)
    return f"Wrote {output}. Next: {command}"
