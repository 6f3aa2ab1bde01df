"""From what the user typed to a host."""

from __future__ import annotations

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


def ssh_aliases() -> list[str]:
    """The hosts that the user's SSH config names."""
    from rltui.hosts.ssh_config import read_aliases

    return [alias for alias in read_aliases() if alias != LOCAL]
