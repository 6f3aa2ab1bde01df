"""Keeps a link to one host: connects at the first call, and again after a loss."""

from __future__ import annotations

import contextlib
import inspect
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from rltui.hosts import wire
from rltui.hosts.base import POLLED, LinkLost, LoginNeeded
from rltui.hosts.link import Link
from rltui.hosts.remembered import remember_command, remembered_command
from rltui.hosts.ssh_command import check_destination, opening_lines
from rltui.hosts.ssh_errors import explain_failure, explain_mismatch
from rltui_engine.findings import Refusal, refuse

LONGEST_PAUSE_SECONDS = 8.0
# Servers ban addresses whose logins keep failing.
LOGIN_PAUSE_SECONDS = 120.0

P = ParamSpec("P")
T = TypeVar("T")


class Connection:
    def __init__(self, name: str, remote_command: str | None = None) -> None:
        check_destination(name)
        if remote_command and not remote_command.isprintable():
            raise refuse("bad-remote-command", "--remote-command takes the path of rltui on the host.")
        self.name = name
        self.version = "unknown"  # of the host's rltui
        self.closings = 0
        self.uploading = threading.Lock()  # two checks at once must not write one file
        self.on_progress: Callable[[str], None] | None = None
        self._remote_command = remote_command
        self._link: Link | None = None
        self._connecting: Link | None = None
        self._lock = threading.Lock()
        self._failure: Refusal | None = None
        self._failures = 0
        self._retry_at = 0.0

    def call(self, call: Callable[Concatenate[Any, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Has the host answer a call. `call` is the method that declares it, such as `HostCalls.runs`."""
        bound = inspect.signature(call).bind(None, *args, **kwargs)
        bound.apply_defaults()
        del bound.arguments["self"]
        if call in POLLED:
            self.raise_unseen_loss()
        link = self.connect()
        try:
            result = link.call(call.__name__, wire.dump_arguments(bound.arguments))
        except LinkLost:
            self._forget(link)
            raise
        try:
            return wire.load_result(call, result)
        except ValueError as problem:
            message = (
                f"rltui {wire.rltui_version()} can't read the answer of rltui {self.version} on "
                f"{self.name} ({problem!r}). Install the same version on both."
            )
            raise refuse("protocol-differs", message) from None

    def report(self, progress: str) -> None:
        if self.on_progress:
            self.on_progress(progress)

    def raise_unseen_loss(self) -> None:
        """Lets a viewer say "reconnecting" before it waits for a new link."""
        link = self._link
        if link and not link.alive:
            self._forget(link)
            raise link.loss()

    def abandon(self) -> None:
        """Tells the host to drop what it is doing. A link that merely closes lets a launch finish."""
        if link := self._link:
            with contextlib.suppress(Refusal):
                link.call("abandon", {})

    def log_in(self) -> None:
        with self._lock:
            if not (self._link and self._link.alive):
                self._open(may_ask=True)

    def close(self) -> None:
        self.closings += 1
        for link in (self._link, self._connecting):
            if link:
                link.close()
        self._link = None

    def _forget(self, link: Link) -> None:
        if self._link is link:
            self._link = None

    def connect(self) -> Link:
        with self._lock:
            link = self._link
            if link and link.alive:
                return link
            if self._failure and time.monotonic() < self._retry_at:
                raise self._failure.with_traceback(None)
            try:
                return self._open_asking_if_needed()
            except Refusal as failure:
                self._pause_after(failure)
                raise

    def _pause_after(self, failure: Refusal) -> None:
        self._failure, self._failures = failure, self._failures + 1
        pause = min(float(self._failures), LONGEST_PAUSE_SECONDS)
        login_failed = failure.findings[0].code == "login-failed"
        self._retry_at = time.monotonic() + (LOGIN_PAUSE_SECONDS if login_failed else pause)

    def _open_asking_if_needed(self) -> Link:
        try:
            return self._open(may_ask=False)
        except LoginNeeded:
            if not _terminal_is_free():
                raise
        return self._open(may_ask=True)

    def _open(self, may_ask: bool) -> Link:
        self.report("" if may_ask else f"connecting to {self.name}")
        given = self._remote_command
        program = given or remembered_command(self.name)
        try:
            link = self._connecting = Link(self.name, opening_lines(program, search=not given), may_ask)
        except OSError as problem:
            raise refuse("ssh-missing", f"Can't start ssh: {problem.strerror}.") from None
        hello = link.hello()
        if hello is None:
            raise explain_failure(self.name, link.status, list(link.printed), given)
        if hello["protocol"] != wire.PROTOCOL:
            link.close()
            raise explain_mismatch(self.name, hello)
        self._link, self.version = link, hello["version"]
        self._failure, self._failures = None, 0
        if given:
            remember_command(self.name, given)
        return link


def _terminal_is_free() -> bool:
    """Whether ssh may ask. Commands call from the main thread; the app, from workers, and has `log_in`."""
    if threading.current_thread() is threading.main_thread():
        with contextlib.suppress(OSError):
            return os.isatty(2) and os.tcgetpgrp(2) == os.getpgrp()
    return False
