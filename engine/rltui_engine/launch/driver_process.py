"""Starts a run's driver so that it outlives us, and signals it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import IO

from rltui_engine.findings import refuse
from rltui_engine.records import encode
from rltui_engine.runs.events import PhaseEvent
from rltui_engine.runs.folder import DRIVER_LOG, LOCK_VARIABLE, DriverInfo, RunFolder
from rltui_engine.runs.info import QUEUED
from rltui_engine.runs.writer import EventWriter
from rltui_engine.usercode.copies import COPIES_VARIABLE

DRIVER_COMMAND = [sys.executable, "-P", "-m", "rltui_engine.driver"]
QUEUE_COMMAND = [sys.executable, "-P", "-m", "rltui_engine.launch.queueing"]
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1}
START_PATIENCE_SECONDS = 5


def start_driver(folder: RunFolder, lock: IO[bytes], gpus: str | None, after: Sequence[str] = ()) -> None:
    """The driver inherits the lock, so the run is live without a gap. It waits for the runs in `after`."""
    command = [*DRIVER_COMMAND, str(folder.path)]
    if after:
        EventWriter(folder).emit(PhaseEvent(QUEUED, 0))
        command = [*QUEUE_COMMAND, ":".join(after), *command]
    environment = os.environ | {LOCK_VARIABLE: str(lock.fileno()), "PYTHONUNBUFFERED": "1"}
    environment[COPIES_VARIABLE] = str(folder.code(len(folder.info().launches)))
    if gpus is not None:
        # The check numbers cards as nvidia-smi does; CUDA's own order is fastest first.
        environment |= {"CUDA_VISIBLE_DEVICES": gpus.replace(" ", ""), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    with _signals_held(), (folder.path / DRIVER_LOG).open("ab") as log:
        driver = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(encode(DriverInfo(driver.pid, socket.gethostname())).encode())
    threading.Thread(target=driver.wait, name="reap-driver", daemon=True).start()


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """The driver inherits the mask and lifts it once it has handlers, so an early stop is not a crash."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def signal_driver(folder: RunFolder, now: bool) -> None:
    deadline = time.monotonic() + START_PATIENCE_SECONDS
    while folder.is_live() and not folder.driver() and time.monotonic() < deadline:
        time.sleep(0.02)
    driver = folder.driver()
    if not folder.is_live():
        return
    if not driver:
        raise refuse("run-starting", f"{folder.name} is still being launched. Try again in a moment.")
    if driver.host != socket.gethostname():
        raise refuse(
            "run-elsewhere",
            f"The driver of {folder.name} is on {driver.host}, which shares this folder. "
            f"Stop it there: `rltui stop {driver.host}:{folder.name}`.",
        )
    try:
        with contextlib.suppress(ProcessLookupError):
            os.kill(driver.pid, signal.SIGUSR1 if now else signal.SIGTERM)
            os.kill(driver.pid, signal.SIGCONT)  # a suspended driver would never hear it
    except PermissionError:
        raise refuse("run-forbidden", f"{folder.name} is another user's; only they can stop it.") from None
