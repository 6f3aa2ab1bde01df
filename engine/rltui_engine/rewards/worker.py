"""A reward process. It calls plain functions on its main thread, so their signal-based timeouts work.

Usage: python -m rltui_engine.rewards.worker REQUESTS REPLIES LIFELINE STACKS ACTIVITY
These are file descriptors. The first request holds the rewards' entries.
"""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from rltui_engine.config.reward_entry import RewardEntry
from rltui_engine.rewards.activity import ActivityFile
from rltui_engine.rewards.functions import RewardFunction, describe
from rltui_engine.rewards.protocol import Answer, CallFailure
from rltui_engine.rewards.reaper import fork_under_reaper


def load(entry: RewardEntry) -> RewardFunction | CallFailure:
    try:
        return RewardFunction(entry)
    except BaseException as problem:
        return describe(problem)


def serve(requests: Connection, replies: Connection, activity: ActivityFile) -> None:
    entries = requests.recv()
    functions = [load(entry) for entry in entries]
    replies.send([each if isinstance(each, CallFailure) else each.signature for each in functions])
    overlap = None
    while True:
        number, call = requests.recv()
        function = functions[call.function]
        if isinstance(function, CallFailure):
            replies.send(Answer(number, function))
        elif function.signature.overlaps(entries[call.function]):
            from rltui_engine.rewards.overlap import Overlap  # asyncio is slow to import

            overlap = overlap or Overlap(functions, requests, replies, activity)
            overlap.serve(number, call)
        else:
            start, cpu = time.monotonic(), sum(os.times()[:4])
            reply = function.score(call)
            replies.send(Answer(number, reply, time.monotonic() - start, sum(os.times()[:4]) - cpu))


def main() -> None:
    descriptors = requests, replies, lifeline, stacks, activity = [int(word) for word in sys.argv[1:]]
    del sys.argv[1:]  # a reward file may parse arguments as it is imported
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    fork_under_reaper(lifeline, (requests, replies))
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGTERM, stacks, all_threads=False, chain=True)
    with suppress(EOFError):  # the parent is gone
        serve(Connection(requests), Connection(replies), ActivityFile(activity))


if __name__ == "__main__":
    main()
