"""On PYTHONPATH, this stops every Python process of a run from reaching beyond loopback, and notes it.

It acts before anything is sent, so it stands in for every HTTP client at once.
"""

import os
import socket
import sys

_NEARBY = (None, "", "localhost", "127.0.0.1", "::1", socket.gethostname())


def _note(line):
    with open(os.environ["OFFLINE_RECORD"], "a") as record:
        record.write(line + "\n")


def _guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in _NEARBY:
        _note(f"blocked {host}")
        raise ConnectionRefusedError(f"tests stay on loopback, and {host} is not")


def _announce():
    _note(f"guarded {os.getpid()}")


_announce()
sys.addaudithook(_guard)
os.register_at_fork(after_in_child=_announce)  # a fork keeps the hook
