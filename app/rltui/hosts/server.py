"""`rltui serve`: answers one viewer's calls on stdin and stdout, until stdin closes."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
import traceback
from typing import BinaryIO, NoReturn

from rltui.hosts import wire
from rltui.hosts.service import Service
from rltui_engine.findings import Refusal, refuse
from rltui_engine.records import to_json

# These finish even if the viewer goes away: half of one is worse than none.
CHANGING_CALLS = ("launch", "resume", "stop", "remove", "export", "put")


def serve() -> NoReturn:
    requests, replies = _take_streams()
    Server(replies).answer_all(requests)
    os._exit(0)  # a check may still be going, for nobody


def _take_streams() -> tuple[BinaryIO, BinaryIO]:
    """So that a library or child process can neither eat a request, garble a reply nor hold ssh open."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    return requests, replies


class Server:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        self._lock = threading.Lock()
        self._service = Service()

    def answer_all(self, requests: BinaryIO) -> None:
        """Each call has a thread, so that a slow check doesn't hold up the dashboard."""
        hello = {"protocol": wire.PROTOCOL, "version": wire.rltui_version()}
        self._send(hello | {"program": sys.argv[0], "python": sys.executable})
        threading.Thread(target=self._beat, daemon=True).start()
        changing: list[threading.Thread] = []
        for line in requests:
            if request := wire.decode(line):
                thread = threading.Thread(target=self._answer, args=(request,), daemon=True)
                thread.start()
                if request.get("call") in CHANGING_CALLS:
                    changing = [*filter(threading.Thread.is_alive, changing), thread]
        for thread in changing:
            thread.join()

    def _answer(self, request: wire.Message) -> None:
        try:
            self._send({"id": request.get("id"), "result": self._result(request)})
        except Exception as problem:
            refusal = problem if isinstance(problem, Refusal) else _unexpected(problem)
            reply = {"findings": to_json(refusal.findings), "fix": refusal.fix}
            self._send({"id": request.get("id")} | self._service.store.with_own_paths(reply))

    def _result(self, request: wire.Message) -> object:
        call = request["call"]
        if call.startswith("_") or call not in vars(Service):
            message = f"rltui {wire.rltui_version()} on the host doesn't know {call!r}. Upgrade it there."
            raise refuse("host-too-old", message)
        return getattr(self._service, call)(**request["arguments"])

    def _beat(self) -> None:
        while True:
            time.sleep(wire.HEARTBEAT_SECONDS)
            self._send({})

    def _send(self, message: wire.Message) -> None:
        line = wire.encode(message)
        with self._lock, contextlib.suppress(OSError):  # if the viewer has gone, stdin closes too
            self._replies.write(line)
            self._replies.flush()


def _unexpected(problem: Exception) -> Refusal:
    if isinstance(problem, OSError) and problem.strerror:
        place = f" ({problem.filename})" if problem.filename else ""
        return refuse("host-error", f"On the host: {problem.strerror}{place}.")
    frame = traceback.extract_tb(problem.__traceback__)[-1]
    cause = f"{type(problem).__name__}: {problem} ({frame.filename}, line {frame.lineno})"
    return refuse("host-error", f"rltui {wire.rltui_version()} failed on the host with {cause}.")
