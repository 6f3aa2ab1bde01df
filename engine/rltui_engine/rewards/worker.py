"""A reward process. It calls functions on its main thread, so their signal-based timeouts work.

Usage: python -m rltui_engine.rewards.worker REQUESTS REPLIES LIFELINE STACKS
These are file descriptors. The first request holds the rewards' entries.
"""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import sys
from typing import Any

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.rewards.functions import RewardFunction, describe
from rltui_engine.rewards.protocol import CallFailure
from rltui_engine.rewards.reaper import fork_under_reaper


def load(entry: RewardEntry) -> RewardFunction | CallFailure:
    try:
        return RewardFunction(entry)
    except BaseException as problem:
        return describe(problem)


def serve(requests: int, replies: int) -> None:
    with open(requests, "rb") as incoming, open(replies, "wb") as outgoing:

        def reply(message: Any) -> None:
            pickle.dump(message, outgoing)
            outgoing.flush()

        functions = [load(entry) for entry in pickle.load(incoming)]
        reply([loaded if isinstance(loaded, CallFailure) else loaded.signature for loaded in functions])
        while incoming.peek(1):
            call = pickle.load(incoming)
            function = functions[call.function]
            reply(function if isinstance(function, CallFailure) else function.score(call))


def main() -> None:
    descriptors = requests, replies, lifeline, stacks = [int(word) for word in sys.argv[1:5]]
    del sys.argv[1:]  # a reward file may parse arguments as it is imported
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    fork_under_reaper(lifeline, (requests, replies))
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGTERM, stacks, all_threads=False, chain=True)
    serve(requests, replies)


if __name__ == "__main__":
    main()
