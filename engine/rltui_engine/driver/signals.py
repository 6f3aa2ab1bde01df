"""What signals ask of the driver."""

import signal
import threading
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Requests:
    """`stop`: checkpoint, then stop. `stop_now`: don't wait for anything."""

    stop: threading.Event = field(default_factory=threading.Event)
    stop_now: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def listen(cls) -> "Requests":
        """The main thread must only poll these events: a handler that interrupts `wait` can deadlock."""
        requests = cls()
        handlers: dict[int, Any] = {
            signal.SIGTERM: lambda *_: requests.stop.set(),
            signal.SIGINT: lambda *_: requests.stop.set(),
            signal.SIGUSR1: lambda *_: requests.stop_now.set(),
            signal.SIGHUP: signal.SIG_IGN,  # Ray's processes inherit this
        }
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handlers)
        return requests
