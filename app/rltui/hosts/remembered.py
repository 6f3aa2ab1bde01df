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
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rltui.hosts.base import LinkLost
from rltui_engine.files import replace_file
from rltui_engine.findings import Refusal
from rltui_engine.home import rltui_home

FORMAT = 1
UNANSWERED_SECONDS = 24 * 3600


def remembered_command(host: str) -> str | None:
    command = _read(_host_file(host)).get("command")
    return command if isinstance(command, str) and command.isprintable() else None


def remember_command(host: str, command: str) -> None:
    with contextlib.suppress(OSError):  # a read-only home costs the user only the flag, next time
        replace_file(_host_file(host), json.dumps({"format": FORMAT, "command": command}))


@dataclass(frozen=True)
class Ticket:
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
    earlier = _read(path).get("launch_id")
    if isinstance(earlier, str) and time.time() - os.path.getmtime(path) < UNANSWERED_SECONDS:
        return Ticket(earlier, is_retry=True)
    ticket = Ticket(uuid.uuid4().hex)
    path.write_text(json.dumps({"format": FORMAT, "launch_id": ticket.launch_id}))
    return ticket


def _host_file(host: str) -> Path:
    return rltui_home() / "hosts" / f"{quote(host, safe='@')}.json"


def _read(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}
