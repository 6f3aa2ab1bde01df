"""Ends whatever the driver started once the driver is gone, even if it was killed with SIGKILL."""

import os
import subprocess
from pathlib import Path

# `read` returns when the kernel closes the driver's end of the pipe. A shell needs under 1 MB for this.
_SCRIPT = """trap '' HUP INT TERM; read -r _; kill -s KILL -- "-$1" 2>/dev/null; rm -rf -- "$2" """


def start_watchdog(scratch: Path, lock: int) -> None:
    """The watchdog shares the run's lock, so the run can't be resumed while an old worker still writes."""
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)  # started by hand: the group to be ended must not be the caller's
    read_end, _open_until_exit = os.pipe()
    subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "rltui-watchdog", str(os.getpid()), str(scratch)],
        stdin=read_end,
        pass_fds=[lock],
        process_group=0,
    )
    os.close(read_end)
