"""Runs an rltui command for the app, on the terminal that the app has lent."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from rltui.text import command_line, one_line

RLTUI = [sys.executable, "-P", "-c", "import sys; from rltui.cli.main import main; sys.exit(main())"]


def run_command(words: Sequence[str]) -> None:
    """Leaves its output on the screen until the user has read it."""
    print(f"$ {one_line(command_line(*words))}", file=sys.__stdout__, flush=True)
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command
    try:
        subprocess.run([*RLTUI, *words])
        print("\nPress enter to go back.", file=sys.__stdout__, flush=True)
        with suppress(EOFError):
            input()
    finally:
        signal.signal(signal.SIGINT, before)
