"""Warns when systemd-logind would end a run, or delete its shared memory, as the user logs out."""

from __future__ import annotations

import os
import pwd
import re
import shlex
from pathlib import Path

from rltui_engine.findings import Finding, warning

FIRST_PERSON_UID = 1000  # RemoveIPC spares root and system users

_CONFIG_FOLDERS = ("etc/systemd", "run/systemd", "usr/local/lib/systemd", "usr/lib/systemd")  # first wins
_LISTS = ("KillOnlyUsers", "KillExcludeUsers")


def logout_findings() -> list[Finding]:
    """For this process, if it was started over SSH."""
    if "SSH_CONNECTION" not in os.environ:
        return []
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return []
    return logind_findings(Path("/"), user, os.getuid())


def logind_findings(root: Path, user: str, uid: int) -> list[Finding]:
    groups = _text(root / "proc/self/cgroup")
    if f"/user-{uid}.slice/" not in groups:
        return []  # not a login that logind manages: no systemd, a container or a Slurm job
    settings = _logind_settings(root)
    lingers = os.path.exists(root / "var/lib/systemd/linger" / user)
    linger = f"loginctl enable-linger {shlex.quote(user)}"
    findings = []
    if f"/user@{uid}.service/" in groups:
        if not lingers:
            message = f"systemd will end the run with your last login on the host. Run there: {linger}"
            findings.append(warning("logout-ends-run", message))
    elif _kills(settings, user):
        # Lingering alone doesn't help: logind stops the session's scope regardless.
        message = (
            "systemd will end the run when this SSH connection closes (KillUserProcesses). On the host, run "
            f"`{linger}` and start rltui with `systemd-run --user --scope` (docs/ssh.md shows how), "
            f"or have {user} added to KillExcludeUsers in logind.conf."
        )
        findings.append(warning("logout-ends-run", message))
    if not lingers and uid >= FIRST_PERSON_UID and _is_on(settings.get("RemoveIPC", "yes")):
        message = (
            "systemd deletes your shared memory when you log out of the host (RemoveIPC), which can "
            f"break a run that is still going. Run there: {linger}"
        )
        findings.append(warning("logout-removes-ipc", message))
    return findings


def _kills(settings: dict[str, str], user: str) -> bool:
    if user in settings.get("KillExcludeUsers", "root").split():
        return False
    only = settings.get("KillOnlyUsers", "").split()
    return user in only if only else _is_on(settings.get("KillUserProcesses", "no"))


def _logind_settings(root: Path) -> dict[str, str]:
    folders = [root / folder for folder in _CONFIG_FOLDERS]
    main = next(filter(None, (_text(folder / "logind.conf") for folder in folders)), "")
    drop_ins = {path.name: path for folder in folders[::-1] for path in folder.glob("logind.conf.d/*.conf")}
    # Distributions compile in different defaults, and show theirs as comments in the main file.
    settings = dict(re.findall(r"(?m)^#(KillUserProcesses|RemoveIPC)=(\w+)$", main))
    for text in (main, *(_text(path) for _, path in sorted(drop_ins.items()))):
        for key, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=(.*)$", text):
            adds = key in _LISTS and value.strip()
            settings[key] = f"{settings.get(key, '')} {value}" if adds else value.strip()
    return settings


def _is_on(value: str) -> bool:
    return value.lower() in ("1", "yes", "y", "true", "t", "on")


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
