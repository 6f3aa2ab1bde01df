"""Ends whatever users' code started, when its process or rltui ends."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

SIGNALLED = 128  # an exit status beyond this is a signal's number, as in a shell
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SWEEPS = 100


def fork_under_reaper(lifeline: int, childs_own: Iterable[int]) -> None:
    """Returns in a child. This process stays to watch it, since a stuck regex never gives up the GIL."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come here, even those in a session of their own
    child = os.fork()
    if not child:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setpgid(0, 0)
        os.close(lifeline)
        return
    for descriptor in childs_own:
        os.close(descriptor)

    def watch() -> None:
        os.read(lifeline, 1)  # returns when rltui asks for the end, or is gone
        os.kill(child, signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda number, _: os.kill(child, number))
    threading.Thread(target=watch, daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    _kill_descendants()
    status = os.waitstatus_to_exitcode(ended[1])
    os._exit(status if status >= 0 else SIGNALLED - status)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":  # a viewer tries rewards too, and may be on a Mac
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _kill_descendants() -> None:
    with suppress(ChildProcessError):  # none is left
        for _ in range(_SWEEPS):  # one may fork meanwhile
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            import psutil

            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.01)
