"""One ssh process, and the calls in flight on it."""

from __future__ import annotations

import contextlib
import itertools
import os
import select
import subprocess
import threading
from collections import deque
from concurrent.futures import Future
from typing import Any

from rltui.hosts import wire
from rltui.hosts.base import LinkLost
from rltui.hosts.ssh_command import may_be_master, ssh_arguments, users_settings
from rltui_engine.findings import Finding, Refusal, error, note
from rltui_engine.records import from_json

START_SECONDS = 45.0
SILENCE_SECONDS = 6 * wire.HEARTBEAT_SECONDS


class Link:
    """Carries JSON calls over an ssh that it starts at once. When `alive` turns false, make another."""

    def __init__(self, name: str, opening: bytes, may_ask: bool = False) -> None:
        self.name = name
        self.alive = True
        self.status: int | None = None  # ssh's, if it ended by itself
        self.printed: deque[str] = deque(maxlen=60)  # lines that are not messages, from either stream
        self._may_ask = may_ask
        self._hello: Future[wire.Message | None] = Future()
        self._waiting: dict[int, Future[wire.Message | None]] = {}
        self._ids = itertools.count(1)
        self._state_lock = threading.Lock()
        self._write_lock = threading.Lock()
        settings = users_settings(name)
        self._is_shared = may_be_master(settings)
        # ProxyJump's ssh doesn't inherit BatchMode: only having no terminal keeps it from asking.
        self._ssh = subprocess.Popen(
            ssh_arguments(name, may_ask, settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=not may_ask,
            env=None if may_ask else os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
        )
        self._write(opening)
        threading.Thread(target=self._listen, name=f"ssh {name}", daemon=True).start()

    def hello(self) -> wire.Message | None:
        """Waits for the host's first message; None if ssh ended without one."""
        try:
            return self._hello.result(None if self._may_ask else START_SECONDS)
        except TimeoutError:
            self.close()
            return None
        except BaseException:
            self.close()
            raise

    def call(self, call: str, arguments: dict[str, Any]) -> Any:
        answer: Future[wire.Message | None] = Future()
        with self._state_lock:
            if not self.alive:
                raise self.loss()
            number = next(self._ids)
            self._waiting[number] = answer
        # The newline ends what is left of a request that Ctrl-C cut short.
        self._write(
            b"\n" + wire.encode({"id": number, "call": call, "arguments": arguments, "host": self.name})
        )
        reply = answer.result()
        if reply is None:
            raise self.loss()
        if "findings" in reply:
            raise self._refusal(reply)
        return reply["result"]

    def _refusal(self, reply: wire.Message) -> Refusal:
        findings = from_json(reply["findings"], list[Finding])
        # An older host words its advice for its own terminal. Pasted here, it would act on this machine.
        if "host" not in reply and any("`rltui " in finding.message for finding in findings):
            message = (
                f"Type such commands on {self.name}: its rltui is too old to word them for this machine."
            )
            findings.append(note("host-too-old", message))
        return Refusal(*findings, fix=reply.get("fix"))

    def loss(self) -> LinkLost:
        return LinkLost(error("link-lost", f"The connection to {self.name} was lost."))

    def close(self) -> None:
        """Ends ssh and fails the calls in flight, without waiting."""
        with self._state_lock:
            if not self.alive:
                return
            self.alive = False
            waiting, self._waiting = self._waiting, {}
            self._end_ssh()
            for answer in (self._hello, *waiting.values()):
                if not answer.done():
                    answer.set_result(None)

    def _end_ssh(self) -> None:
        # The user's sessions may run through this ssh, or through its proxy. It ends when its pipes close.
        if self._ssh.poll() is not None or (self._is_shared and self._hello.done()):
            return
        import psutil

        # Under RLTUI_SSH, ssh is a child of the shell.
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self._ssh.pid).children():
                child.terminate()
        self._ssh.terminate()

    def _write(self, content: bytes) -> None:
        assert self._ssh.stdin
        # If the pipe is broken, the listener is about to find out and fail the call.
        with self._write_lock, contextlib.suppress(OSError, ValueError):
            self._ssh.stdin.write(content)
            self._ssh.stdin.flush()

    def _listen(self) -> None:
        try:
            self._read_streams()
        finally:
            self.close()
            with self._write_lock:
                for stream in (self._ssh.stdin, self._ssh.stdout, self._ssh.stderr):
                    with contextlib.suppress(OSError):
                        assert stream
                        stream.close()
            self._ssh.wait()

    def _read_streams(self) -> None:
        """Returns when ssh has ended, or the host has missed several heartbeats."""
        assert self._ssh.stdout and self._ssh.stderr
        out, err = self._ssh.stdout.fileno(), self._ssh.stderr.fileno()
        unfinished = {out: bytearray(), err: bytearray()}
        while self.alive and unfinished:
            # A ControlMaster or proxy may hold stderr open after ssh has gone.
            patience = 0.3 if out not in unfinished else SILENCE_SECONDS
            ready, _, _ = select.select(list(unfinished), [], [], patience)
            if not ready and out not in unfinished:
                break
            if not ready and self._hello.done():
                return
            for stream in ready:
                chunk = os.read(stream, 1 << 20)
                unfinished[stream] += chunk
                if not chunk:
                    self._take(bytes(unfinished.pop(stream)), stream == err)
                elif b"\n" in chunk:
                    *lines, unfinished[stream] = unfinished[stream].split(b"\n")
                    for line in lines:
                        self._take(bytes(line), stream == err)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.status = self._ssh.wait(2 if self.alive else 0)

    def _take(self, line: bytes, from_stderr: bool) -> None:
        message = None if from_stderr else wire.decode(line)
        if message is None:
            self._note(line[:1000].decode(errors="replace").rstrip(), from_stderr)
            return
        with self._state_lock:
            answer = self._hello if "protocol" in message else self._waiting.pop(message.get("id", 0), None)
            if answer and not answer.done():
                answer.set_result(message)

    def _note(self, text: str, from_stderr: bool) -> None:
        if not text:
            return
        self.printed.append(text)
        if from_stderr and self._may_ask and not self._hello.done():
            # Part of the dialogue, such as "Permission denied, please try again."
            with contextlib.suppress(OSError):
                os.write(2, "".join(filter(str.isprintable, text)).encode() + b"\n")
