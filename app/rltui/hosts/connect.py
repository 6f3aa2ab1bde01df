"""From what the user typed to a host."""

from __future__ import annotations

from collections.abc import Iterable

from rltui.hosts.base import LOCAL, Host
from rltui.hosts.local import LocalHost


def open_host(name: str | None, remote_command: str | None = None) -> Host:
    """None or "local" is this machine. An SSH host connects at its first call."""
    if name is None or name == LOCAL:
        return LocalHost()
    from rltui.hosts.remote import RemoteHost

    return RemoteHost(name, remote_command)


def locate_run(text: str, host: Host, remote_command: str | None = None) -> tuple[Host, str]:
    """The host and full name of a run. `HOST:NAME` wins over `host`."""
    name, colon, run = text.rpartition(":")
    if colon and name != host.name:
        host = open_host(name, remote_command)
    return host, host.find(run)


def locate_runs(
    texts: Iterable[str], host: Host, remote_command: str | None = None
) -> list[tuple[Host, str]]:
    """As `locate_run`, with one connection for all the runs of a host."""
    hosts, located = {host.name: host}, []
    for text in texts:
        found, run = locate_run(text, hosts.get(text.rpartition(":")[0], host), remote_command)
        hosts[found.name] = found
        located.append((found, run))
    return located


def ssh_aliases() -> list[str]:
    """The hosts that the user's SSH config names."""
    from rltui.hosts.ssh_config import read_aliases

    return [alias for alias in read_aliases() if alias != LOCAL]
