"""What a process's event loop is doing, in memory that its parent can read while the loop is stuck."""

from __future__ import annotations

import mmap
import os
import struct
from typing import NamedTuple

_LAYOUT = struct.Struct("qd")


class Activity(NamedTuple):
    holder: int  # the number of the call whose code is running, or 0
    since: float  # by time.monotonic(), which all processes share


class ActivityFile:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, _LAYOUT.size)
        self._memory = mmap.mmap(descriptor, _LAYOUT.size)

    def write(self, activity: Activity) -> None:
        _LAYOUT.pack_into(self._memory, 0, *activity)

    def read(self) -> Activity:
        return Activity(*_LAYOUT.unpack(self._memory[:]))
