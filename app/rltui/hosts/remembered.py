"""What this machine remembers of hosts: where rltui is, and launches whose answer never came."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from rltui.hosts.base import LinkLost
from rltui.stored import read_stored, store
from rltui_engine.findings import Refusal
from rltui_engine.home import rltui_home

UNANSWERED_SECONDS = 24 * 3600


def remembered_command(host: str) -> str | None:
    command = read_stored(_host_file(host)).get("command")
    return command if isinstance(command, str) and command.isprintable() else None


def remember_command(host: str, command: str) -> None:
    store(_host_file(host), command=command)


class Ticket(NamedTuple):
    launch_id: str
    is_retry: bool = False


@contextlib.contextmanager
def launch_ticket(host: str, request: object) -> Iterator[Ticket]:
    """An id for a launch. Until the host has answered, the same request gets the same id, in any process."""
    digest = hashlib.sha256(json.dumps([host, request], sort_keys=True).encode()).hexdigest()
    path = rltui_home() / "hosts" / "unanswered" / f"{digest[:32]}.json"
    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            ticket, is_kept = _ticket_in(path), True
        except OSError:  # locked: an equal launch is under way, so this is a second one and no retry
            ticket, is_kept = Ticket(uuid.uuid4().hex), False
        answered = False
        try:
            yield ticket
            answered = True
        except Refusal as refusal:
            answered = not isinstance(refusal, LinkLost) and not ticket.is_retry
            raise
        finally:
            if answered and is_kept:
                path.unlink(missing_ok=True)


def _ticket_in(path: Path) -> Ticket:
    earlier = read_stored(path).get("launch_id")
    if isinstance(earlier, str) and time.time() - os.path.getmtime(path) < UNANSWERED_SECONDS:
        return Ticket(earlier, is_retry=True)
    ticket = Ticket(uuid.uuid4().hex)
    path.write_text(json.dumps({"launch_id": ticket.launch_id}))
    return ticket


def _host_file(host: str) -> Path:
    return rltui_home() / "hosts" / f"{quote(host, safe='@')}.json"
