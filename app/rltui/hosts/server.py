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
from rltui.hosts.base import UNINTERRUPTED, HostCalls, Method
from rltui.hosts.local import LocalHost
from rltui.hosts.store import FileStore
from rltui_engine.findings import REACHED_AS, Refusal, refuse


def serve() -> NoReturn:
    requests, replies = _take_streams()
    Server(replies).answer_all(requests)
    os._exit(0)  # a check may still be going, for nobody


def _take_streams() -> tuple[BinaryIO, BinaryIO]:
    """Takes stdin and stdout, lest a library or child eat a request, garble a reply or hold ssh open."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    return requests, replies


class Server:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        self._lock = threading.Lock()

    def answer_all(self, requests: BinaryIO) -> None:
        """Answers each call in a thread of its own, so that a slow check doesn't hold up the dashboard."""
        hello = {"protocol": wire.PROTOCOL, "version": wire.rltui_version()}
        self._send(hello | {"program": sys.argv[0], "python": sys.executable})
        threading.Thread(target=self._beat, daemon=True).start()
        under_way: dict[threading.Thread, str] = {}
        for line in requests:
            if request := wire.decode(line):
                thread = threading.Thread(target=self._answer, args=(request,), daemon=True)
                thread.start()
                under_way = {each: name for each, name in under_way.items() if each.is_alive()}
                under_way[thread] = request.get("call", "")
        for thread, name in under_way.items():
            with contextlib.suppress(KeyError):
                if self._find(name)[0] in UNINTERRUPTED:
                    thread.join()

    def _answer(self, request: wire.Message) -> None:
        REACHED_AS.set(request.get("host"))  # each thread has its own
        try:
            reply = {"result": wire.dump(self._result(request))}
        except Exception as problem:
            refusal = problem if isinstance(problem, Refusal) else _unexpected(problem)
            reply = {"findings": wire.dump(refusal.findings), "fix": refusal.fix, "host": REACHED_AS.get()}
        self._send({"id": request.get("id")} | FileStore().with_original_paths(reply))

    def _result(self, request: wire.Message) -> object:
        try:
            declaration, implementation = self._find(request["call"])
            arguments = wire.load_arguments(declaration, request["arguments"])
        except KeyError as unknown:
            message = f"rltui {wire.rltui_version()} on the host doesn't know {unknown}. Upgrade it there."
            raise refuse("host-too-old", message) from None
        return implementation(**arguments)

    def _find(self, name: str) -> tuple[Method, Method]:
        """A call's declaration, and the method that answers it. Raises KeyError if there is none."""
        if declaration := wire.declared_calls(HostCalls).get(name):
            return declaration, getattr(LocalHost(), name)
        from rltui.hosts.service import PathCalls  # slow to import, and watching a run needs none of it

        return wire.declared_calls(PathCalls)[name], getattr(PathCalls(), name)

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
