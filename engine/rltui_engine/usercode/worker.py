"""A process for users' code. Plain functions get its main thread, so their signal-based timeouts work.

Usage: python -m rltui_engine.usercode.worker REQUESTS REPLIES LIFELINE STACKS ACTIVITY
These are file descriptors. The first request holds the callees.
"""

from __future__ import annotations

import faulthandler
import inspect
import os
import pkgutil
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from rltui_engine.usercode.activity import ActivityFile
from rltui_engine.usercode.failures import describe
from rltui_engine.usercode.protocol import Answer, Callee, CallFailure, Handler
from rltui_engine.usercode.reaper import fork_under_reaper


def build(callee: Callee) -> Handler | CallFailure:
    try:
        return pkgutil.resolve_name(callee.handler)(callee.setup)
    except BaseException as problem:
        return describe(problem)


def call_alone(handler: Handler, request: Any) -> Any:
    try:
        if inspect.isawaitable(reply := handler(request)):
            from rltui_engine.usercode.overlap import event_loop  # asyncio is slow to import

            reply = event_loop().run_until_complete(reply)
        return reply
    except BaseException as problem:  # sys.exit() in users' code is its bug too
        return describe(problem, handler.secrets(request))


def serve(requests: Connection, replies: Connection, activity: ActivityFile) -> None:
    callees: list[Callee] = requests.recv()
    handlers = [build(callee) for callee in callees]
    replies.send([each if isinstance(each, CallFailure) else each.signature for each in handlers])
    overlap = None
    while True:
        number, callee, request = requests.recv()
        handler = handlers[callee]
        if isinstance(handler, CallFailure):
            replies.send(Answer(number, handler))
        elif callees[callee].overlaps(handler.signature):
            from rltui_engine.usercode.overlap import Overlap

            overlap = overlap or Overlap(callees, handlers, requests, replies, activity)
            overlap.serve(number, callee, request)
        else:
            start, cpu = time.monotonic(), sum(os.times()[:4])
            reply = call_alone(handler, request)
            replies.send(Answer(number, reply, time.monotonic() - start, sum(os.times()[:4]) - cpu))


def main() -> None:
    descriptors = requests, replies, lifeline, stacks, activity = [int(word) for word in sys.argv[1:]]
    del sys.argv[1:]  # a user's file may parse arguments as it is imported
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    fork_under_reaper(lifeline, (requests, replies))
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGTERM, stacks, all_threads=False, chain=True)
    with suppress(EOFError):  # the parent is gone
        serve(Connection(requests), Connection(replies), ActivityFile(activity))


if __name__ == "__main__":
    main()
