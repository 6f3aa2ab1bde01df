"""A reward process. It calls functions on its main thread, so their signal-based timeouts work.

Usage: python -m rltui_engine.rewards.worker REQUESTS REPLIES LIFELINE STACKS SPEC...
The first four are file descriptors.
"""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import sys
from typing import Any

from rltui_engine.rewards.functions import RewardFunction, describe
from rltui_engine.rewards.protocol import CallFailure
from rltui_engine.rewards.reaper import fork_under_reaper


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
    fork_under_reaper(lifeline, (requests, replies))
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGTERM, stacks, all_threads=False, chain=True)
    serve(requests, replies, specs)


if __name__ == "__main__":
    main()
