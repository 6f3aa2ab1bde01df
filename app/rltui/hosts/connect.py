"""From what the user typed to a host."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rltui.hosts.base import LOCAL, Host
from rltui.hosts.local import LocalHost
from rltui_engine.findings import Refusal


def open_host(name: str | None, remote_command: str | None = None) -> Host:
    """The host of that name: None or "local" is this machine. An SSH host connects at its first call."""
    if name is None or name == LOCAL:
        return LocalHost()
    from rltui.hosts.remote import RemoteHost

    return RemoteHost(name, remote_command)


def locate_runs(
    texts: Iterable[str], host: Host, remote_command: str | None = None, sweeps: bool = False
) -> list[tuple[Host, str]]:
    """The host and full name of each run, with one connection to a host. `HOST:NAME` wins over `host`.

    With `sweeps`, the name of a sweep stands for all its runs.
    """
    hosts, located = {host.name: host}, []
    for text in texts:
        name, colon, run = text.rpartition(":")
        if colon and name not in hosts:
            hosts[name] = open_host(name, remote_command)
        its_host = hosts[name] if colon else host
        try:
            names = [its_host.find(run)]
        except Refusal as refusal:
            may_be_sweep = sweeps and refusal.findings[0].code == "run-ambiguous"
            if not (names := runs_of_sweep(its_host, run) if may_be_sweep else []):
                raise
        located += [(its_host, each) for each in names]
    return located


def runs_of_sweep(host: Host, sweep: str) -> list[str]:
    """In the order in which they run."""
    return sorted((run.name for run in host.runs() if run.sweep == sweep), key=lambda name: (len(name), name))


def stop_runs(host: Host, runs: Sequence[str], now: bool = False) -> None:
    """From the last, so that none of a sweep takes its turn in between."""
    for run in reversed(runs):
        try:
            host.stop(run, now)
        except Refusal as refusal:
            if refusal.findings[0].code != "run-not-found":  # one that is deleted needs no stopping
                raise
