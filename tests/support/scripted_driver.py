"""Stands where the driver does, for tests of launching and signalling. It trains nothing.

It ends on SIGUSR1, and on SIGTERM too unless its run has "slow" in its name.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])


def emit(type, **fields):
    with (folder / "events.jsonl").open("a") as file:
        file.write(json.dumps({"type": type, "time": time.time(), **fields}) + "\n")


(folder / "gpus").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
emit("started", name=folder.name, step=0, total_steps=15, workers=1, backend="none", pid=os.getpid())
# The launcher has blocked these, so none is lost before this line.
while heard := signal.sigtimedwait({signal.SIGTERM, signal.SIGUSR1}, 60):
    emit("heard", signal=signal.Signals(heard.si_signo).name)
    if heard.si_signo == signal.SIGUSR1 or "slow" not in folder.name:
        emit("finished", status="stopped", step=0)
        break
