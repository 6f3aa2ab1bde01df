"""Turns a checkpoint into a model folder, in a process of its own since that needs torch."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from rltui_engine.findings import refuse
from rltui_engine.launch.inputs import require_same_base
from rltui_engine.launch.pinning import launched_config
from rltui_engine.runs.checkpoints import Checkpoint, CheckpointStore
from rltui_engine.runs.failure import last_error
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.info import Step

EXPORT_COMMAND = [sys.executable, "-P", "-m", "rltui_engine.trainer.export"]


def export_checkpoint(folder: RunFolder, output: str, step: Step | None, adapter: bool) -> Path:
    config = launched_config(folder)
    target = Path(os.path.abspath(os.path.expanduser(output)))
    if adapter and not config.model.lora_rank:
        message = f"{folder.name} trained every weight, so it has no adapter. Leave out --adapter."
        raise refuse("no-adapter", message, "model.lora_rank")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        message = f"{target} exists and is not an empty folder. Choose another --output, or remove it first."
        raise refuse("output-exists", message)
    with CheckpointStore(folder, config) as store:
        checkpoint = store.choose(step)
        require_same_base(folder, config, checkpoint)
        _convert(folder, checkpoint, target, adapter, config.model.revision)
    return target


def _convert(
    folder: RunFolder, checkpoint: Checkpoint, output: Path, adapter: bool, revision: str | None
) -> None:
    command = [*EXPORT_COMMAND, str(folder.path), str(checkpoint.path), str(output)]
    if adapter:
        command.append("--adapter")
    if revision:
        command.append(f"--revision={revision}")
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return
    if done.returncode == 2:
        raise refuse("export-refused", last_error(done.stderr))
    log = folder.logs / "export.log"
    log.parent.mkdir(exist_ok=True)
    log.write_text(done.stdout + done.stderr)
    killed = "it was killed, most likely because host RAM ran out"
    cause = killed if done.returncode == -9 else last_error(done.stderr).rstrip(".")
    raise refuse("export-failed", f"The export failed: {cause}. Its output is in {log}.")
