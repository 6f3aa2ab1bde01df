"""Runs the job in a run's folder to its `finished` event."""

import os
import sys
from contextlib import suppress

from rltui_engine.driver.signals import Requests


def main(arguments: list[str]) -> int:
    requests = Requests.listen()  # before the slower imports, so that an early stop is still a stop
    if len(arguments) != 1:
        print("usage: python -m rltui_engine.driver RUN_FOLDER (`rltui run` starts this)", file=sys.stderr)
        return 2
    from rltui_engine.driver.run import drive

    return drive(arguments[0], requests)


if __name__ == "__main__":
    status = main(sys.argv[1:])
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # A job that was cut short may still have threads, and Ray's exit hook sleeps.
    os._exit(status)
