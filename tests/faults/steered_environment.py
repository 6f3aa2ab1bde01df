"""A user's environment that files beside the run can hold up, or break."""

import os
import subprocess
import time
from pathlib import Path


class Steered:
    def __init__(self, controls):
        self._controls, self._is_open = Path(controls), False

    def reset(self):
        self._is_open = True
        self._note("opened")
        if (self._controls / "break").exists():
            raise ConnectionError("the sandbox is down")
        if (self._controls / "stall").exists():
            daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
            self._note("stalled", f"{os.getpid()} {daemon.pid}")
            time.sleep(600)

    def get_reward(self):
        return 0

    def close(self):
        if self._is_open:
            self._note("closed")

    def _note(self, name, text="."):
        with (self._controls / name).open("a") as file:
            file.write(f"{text}\n")
