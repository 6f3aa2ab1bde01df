"""A run's place in a sweep: `python -m rltui_engine.launch.queueing RUN:RUN… DRIVER_COMMAND… RUN_FOLDER`.

It holds the run's lock until none of those runs is live, however they ended, and then becomes the driver.
So a sweep needs no process of its own, and a run that waits is listed, watched and stopped like any other.
"""

import os
import signal
import sys

from rltui_engine.launch.driver_process import STOP_SIGNALS
from rltui_engine.runs.events import FinishedEvent, PhaseEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.summary import recorded_state
from rltui_engine.runs.writer import EventWriter

POLL_SECONDS = 0.5


def main(after: str, *driver: str) -> None:
    folder = RunFolder(driver[-1])
    earlier = [RunFolder(folder.path.with_name(name)) for name in reversed(after.split(":"))]
    # The launcher has blocked the signals, and they stay so for the driver.
    while not signal.sigtimedwait(STOP_SIGNALS, POLL_SECONDS):
        if not any(run.is_live() for run in earlier):
            EventWriter(folder).emit(PhaseEvent("starting", 0))
            os.execv(driver[0], driver)
    EventWriter(folder).emit(FinishedEvent("stopped", recorded_state(folder).step))


if __name__ == "__main__":
    main(*sys.argv[1:])
