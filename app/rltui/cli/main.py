"""The `rltui` command: finds the command asked for, imports only that, and turns refusals into status 2."""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from rltui.console.exit_status import Exit
from rltui_engine.findings import Refusal, refuse

GROUPS = {
    "Prepare": {
        "presets": "List the presets, or print one",
        "edit": "Edit a config, with live validation",
        "check": "Check a config and plan its memory, without launching",
        "import": "Convert a verl, TRL or ChatLearn config",
        "doctor": "Show versions, devices and what to install",
    },
    "Train": {
        "run": "Check a config, launch it and watch it",
        "sweep": "Run every combination of some settings' values, in turn",
        "attach": "Watch a live or finished run",
        "stop": "Save a checkpoint and stop a run",
        "resume": "Go on from a run's last checkpoint",
        "fork": "Start a new run from a checkpoint, with other settings",
    },
    "Look at runs": {
        "runs": "List the runs",
        "logs": "Print a run's log",
        "metrics": "Print a run's metrics as a table, CSV or JSON",
        "samples": "Search a run's responses, and see what its evals gained and lost",
        "compare": "Overlay the curves and settings of runs",
        "rm": "Delete a run",
    },
    "Use a model": {
        "generate": "Write a model's responses to data.eval into a file",
        "eval": "Score a model, or saved responses, on data.eval",
        "export": "Write a checkpoint as a Hugging Face model or PEFT adapter",
    },
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary in group.items()}
_HIDDEN = {"serve": "Answer another rltui over stdin and stdout"}


class _RefusingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise refuse("usage", f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(20_000)  # by default, collecting during imports delays the first screen
    words = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a terminal that is not UTF-8 must not end the command
    try:
        status = _dispatch_or_refuse(words)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit complains
        return Exit.PIPE_CLOSED


def _dispatch_or_refuse(words: list[str]) -> int:
    try:
        return _dispatch(words)
    except Refusal as refusal:
        _print_refusal(refusal, words)
    except BrokenPipeError:
        raise
    except OSError as problem:
        cause = f"Can't use {problem.filename}: {problem.strerror}." if problem.filename else f"{problem}."
        _print_refusal(refuse("system-error", cause), words)
    return Exit.REFUSED


def _dispatch(words: list[str]) -> int:
    first = words[0] if words else ""
    if first == "help" and len(words) > 1:
        return _dispatch([words[1], "--help"])
    if first in ("-h", "--help", "help"):
        print(overview())
        return Exit.DONE
    if first == "--version":
        from importlib.metadata import version

        print(f"rltui {version('rltui')}")
        return Exit.DONE
    if not words or first.startswith("-"):
        return _open_home(words)
    summary = (COMMANDS | _HIDDEN).get(first)
    if summary is None:
        raise _unknown_command(first)
    parser = _RefusingParser(f"rltui {first}", description=f"{summary}.", allow_abbrev=False)
    return _run_command("import_" if first == "import" else first, parser, words[1:])


def _open_home(words: list[str]) -> int:
    from rltui.cli.options import add_host, host_of, wants_ui

    parser = _RefusingParser("rltui", allow_abbrev=False)
    add_host(parser)
    args = parser.parse_args(words)
    if not wants_ui(args):
        return _dispatch(["help"])
    from rltui.app import open_app
    from rltui.screens.home import Home

    return open_app(Home, host_of(args))


def _run_command(name: str, parser: _RefusingParser, words: list[str]) -> int:
    module = importlib.import_module(f"rltui.cli.{name}")
    module.add_arguments(parser)
    if getattr(module, "RAW_ARGUMENTS", False):
        args, rest = parser.parse_known_args(words)
        args.rest = rest
    else:
        args = parser.parse_intermixed_args(words)
    args.command_line = [*parser.prog.split(), *words]
    return int(module.run(args) or Exit.DONE)  # a command that can only succeed or refuse returns None


def _unknown_command(word: str) -> Refusal:
    import difflib

    usual = {"train": "run", "start": "run", "ls": "runs", "list": "runs", "status": "runs", "kill": "stop"}
    nearest = [usual[word]] if word in usual else difflib.get_close_matches(word, COMMANDS, n=1)
    advice = f"Did you mean `rltui {nearest[0]}`?" if nearest else "`rltui --help` lists the commands."
    return refuse("usage", f"There is no command called {word!r}. {advice}")


def _print_refusal(refusal: Refusal, words: list[str]) -> None:
    if "--json" in words:
        from rltui_engine.records import encode

        print(encode({"ok": False, "findings": refusal.findings, "fix": refusal.fix}))
        return
    from rltui.console.printer import Printer
    from rltui.text import command_line

    out = Printer(sys.stderr)
    out.print_findings(refusal.findings)
    if refusal.fix:
        out.print("", "This passes the check:", [(f"  {command_line(*words, *refusal.fix)}", "bold")])


def overview() -> str:
    lines = [
        "Train language models with reinforcement learning, from a terminal.",
        "",
        "  rltui                   open the home screen",
        "  rltui run quickstart    train a small model, with no GPU and no data set",
    ]
    for title, group in GROUPS.items():
        lines += ["", title, *(f"  {name:<10}{summary}" for name, summary in group.items())]
    return "\n".join([*lines, "", "`rltui COMMAND --help` says more; `rltui --version` gives the version."])
