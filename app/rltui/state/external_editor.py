"""Hands the draft to $EDITOR, and takes back what was written."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from rltui.state.editing import Editing
from rltui_engine.findings import refuse


def editor_command() -> list[str]:
    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    try:
        command = shlex.split(chosen or next(filter(shutil.which, ("nano", "vi")), "vi"))
    except ValueError:
        command = []
    if not command or not shutil.which(command[0]):
        raise refuse(
            "no-editor", f"Can't start {chosen or 'an editor'}. Set $EDITOR to one that is installed."
        )
    return command


def edit_externally(editing: Editing, command: list[str]) -> None:
    if file := editing.faulty_file:
        subprocess.run([*command, os.path.abspath(file)], check=False)
        editing.reload_source()
        return
    before = editing.as_yaml()
    with tempfile.TemporaryDirectory(prefix="rltui-") as folder:
        path = Path(folder) / "config.yaml"
        path.write_text(before, encoding="utf-8")
        status = subprocess.run([*command, str(path)], check=False).returncode
        after = path.read_text(encoding="utf-8", errors="replace") if path.exists() else before
    if status == 0 and after != before:
        editing.take_yaml(after)
