"""Ends whatever the driver started once the driver is gone, even if it was killed with SIGKILL."""

import os
import subprocess
from pathlib import Path

# `read` returns when the kernel closes the driver's end of the pipe. A shell needs under 1 MB for this.
_SCRIPT = """trap '' HUP INT TERM; read -r _; kill -s KILL -- "-$1" 2>/dev/null; rm -rf -- "$2" """


def start_watchdog(scratch: Path, lock: int) -> None:
    """Starts the shell that cleans up. It shares the run's lock, so a resume never overlaps old workers."""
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
