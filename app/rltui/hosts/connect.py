"""From what the user typed to a host."""

from __future__ import annotations

from collections.abc import Iterable

from rltui.hosts.base import LOCAL, Host
from rltui.hosts.local import LocalHost


def open_host(name: str | None, remote_command: str | None = None) -> Host:
    """The host of that name: None or "local" is this machine. An SSH host connects at its first call."""
    if name is None or name == LOCAL:
        return LocalHost()
    from rltui.hosts.remote import RemoteHost

    return RemoteHost(name, remote_command)


def locate_runs(
    texts: Iterable[str], host: Host, remote_command: str | None = None
) -> list[tuple[Host, str]]:
    """The host and full name of each run, with one connection to a host. `HOST:NAME` wins over `host`."""
    hosts, located = {host.name: host}, []
    for text in texts:
        name, colon, run = text.rpartition(":")
        if colon and name not in hosts:
            hosts[name] = open_host(name, remote_command)
        its_host = hosts[name] if colon else host
        located.append((its_host, its_host.find(run)))
    return located
