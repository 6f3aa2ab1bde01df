"""A command on a terminal of its own."""

import contextlib
import os
import subprocess
import termios
import threading

from tests.support.sshd import wait_for


class Terminal:
    def __init__(self, *command):
        self._near, far = os.openpty()
        termios.tcsetwinsize(far, (30, 100))
        environment = os.environ | {"TERM": "xterm-256color"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), far)
        self.process = subprocess.Popen(["setsid", "--ctty", *command], env=environment, **streams)
        os.close(far)
        self._printed = bytearray()
        self._seen = 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.process.kill()
        self.process.wait()
        self._reader.join(5)
        os.close(self._near)
        if kind:
            print(self._printed[-3000:].decode(errors="replace"))

    def expect(self, text, seconds=60):
        """Waits for `text` to be printed after what was last expected."""
        self._seen = wait_for(lambda: self._printed.find(text.encode(), self._seen) + 1, seconds)

    def type(self, text):
        os.write(self._near, text.encode())

    def _read(self):
        with contextlib.suppress(OSError):
            while chunk := os.read(self._near, 65536):
                self._printed += chunk
