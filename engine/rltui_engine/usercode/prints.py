"""Passes what users' code prints to the log, up to a limit."""

from __future__ import annotations

import logging
import os
import threading

from rltui_engine.machine.units import MIB

log = logging.getLogger(__name__)

LIMIT = 16 * MIB
_LONGEST_LINE = 2**16
_HEADING = 60  # what the log puts before each line
_DRAIN_SECONDS = 2.0


class Prints:
    """Processes write to `descriptor`."""

    def __init__(self, who: str) -> None:
        self._who = who  # such as "rewards"
        self.size = 0
        reading, self.descriptor = os.pipe()
        self._thread = threading.Thread(target=self._pass_on, args=[reading], name="prints", daemon=True)
        self._thread.start()

    def close(self) -> None:
        os.close(self.descriptor)
        self._thread.join(_DRAIN_SECONDS)

    def _pass_on(self, reading: int) -> None:
        with open(reading, "rb") as pipe:
            while self.size <= LIMIT and (line := pipe.readline(_LONGEST_LINE)):
                self.size += _HEADING + len(line)
                log.info("%s", line.decode(errors="replace").rstrip())
            if self.size > LIMIT:
                log.warning("The %s have printed %d MiB. The rest is left out.", self._who, LIMIT // MIB)
            while pipe.read1():  # a full pipe would hold the processes up
                pass
