"""A reward process. It calls functions on its main thread, so their signal-based timeouts work.

Usage: python -m rltui_engine.rewards.worker REQUESTS REPLIES LIFELINE STACKS SPEC...
The first four are file descriptors.
"""

from __future__ import annotations

import faulthandler
import fcntl
import os
import pickle
import select
import signal
import sys
import threading
from typing import Any

from rltui_engine.rewards.functions import RewardFunction, describe
from rltui_engine.rewards.protocol import CallFailure


def die_with_parent(lifeline: int) -> None:
    """The parent never writes to this pipe, so it becomes readable only when the parent is gone."""
    if hasattr(fcntl, "F_SETSIG"):
        # The kernel does the killing: a thread would wait for the GIL, which a stuck regex never gives up.
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        if select.select([lifeline], [], [], 0)[0]:
            sys.exit()
        return

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def load(spec: str) -> RewardFunction | CallFailure:
    try:
        return RewardFunction(spec)
    except BaseException as problem:
        return describe(problem)


def serve(requests: int, replies: int, specs: list[str]) -> None:
    with open(requests, "rb") as incoming, open(replies, "wb") as outgoing:

        def reply(message: Any) -> None:
            pickle.dump(message, outgoing)
            outgoing.flush()

        functions = [load(spec) for spec in specs]
        reply([loaded if isinstance(loaded, CallFailure) else loaded.signature for loaded in functions])
        while incoming.peek(1):
            call = pickle.load(incoming)
            function = functions[call.function]
            reply(function if isinstance(function, CallFailure) else function.score(call))


def main() -> None:
    descriptors = requests, replies, lifeline, stacks = [int(word) for word in sys.argv[1:5]]
    specs = sys.argv[5:]
    del sys.argv[1:]  # a reward file may parse arguments as it is imported
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    die_with_parent(lifeline)
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGTERM, stacks, all_threads=False, chain=True)
    serve(requests, replies, specs)


if __name__ == "__main__":
    main()
