"""Says why a connection failed, and what to do, from what ssh and the host printed."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from rltui.hosts.base import LinkLost, LoginNeeded
from rltui.hosts.ssh_command import MISSING, NEARBY, SUGGESTED_VENV
from rltui.hosts.wire import PROTOCOL, Message, rltui_version
from rltui_engine.findings import Refusal, error, refuse

SSH_FAILED = 255

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NETWORK_CAUSES = (
    ("Could not resolve hostname", "ssh knows no such host. Check the name, or add it to ~/.ssh/config"),
    ("Connection refused", "the connection was refused. Check that sshd runs there, and on which port"),
    (
        "timed out|No route to host|unreachable",
        "it doesn't answer. Check that it is on, and your network or VPN",
    ),
)


def explain_failure(name: str, status: int | None, printed: Sequence[str], program: str | None) -> Refusal:
    """Why no link was made. `status` is ssh's, or None if it was ended; `program` is --remote-command."""
    if MISSING in printed:
        return _missing(name, printed, program)
    text, quoted = "\n".join(printed), _last_words(printed)
    if status is None:
        advice = f"`ssh {name} true` must finish without asking anything"
        return LinkLost(error("host-unreachable", f"{name} didn't start rltui in time: {advice}.{quoted}"))
    if status == SSH_FAILED or status < 0 or status > 128:
        return _ssh_failure(name, text, quoted)
    if re.search(r"(?m)^sh: .*ssh.*not found$", text):
        advice = "Install OpenSSH's client, or set RLTUI_SSH to a working command"
        return refuse("ssh-missing", f"Can't run ssh on this machine. {advice}.{quoted}")
    return refuse("remote-broken", f"rltui didn't start on {name}.{quoted}\n{_installing(name)}")


def explain_mismatch(name: str, hello: Message) -> Refusal:
    theirs = f"{hello.get('version')} (protocol {hello.get('protocol')})"
    return refuse(
        "protocol-differs",
        f"{name} has rltui {theirs} at {hello.get('program')}, and this machine has {rltui_version()} "
        f"(protocol {PROTOCOL}).\n{_installing(name, hello.get('python'))}",
    )


def _ssh_failure(name: str, text: str, quoted: str) -> Refusal:
    if "IDENTIFICATION HAS CHANGED" in text or "REVOKED HOST KEY" in text:
        message = (
            f"The key of {name} is not the one that ssh remembers, so rltui didn't connect. If you know why, "
            f"such as a reinstalled machine, run `ssh {name}`: it names the old key to remove."
        )
        return refuse("host-key-changed", message)
    if "Host key verification failed" in text:
        message = f"ssh doesn't know the key of {name} yet. Run `ssh {name}` once to check and accept it."
        return LoginNeeded(error("host-key-unknown", message))
    if re.search("Permission denied \\(|Too many authentication failures", text):
        message = (
            f"{name} didn't accept the login. Check the user's name; to log in without a password, "
            f"run `ssh-copy-id {name}`, or `ssh-add` if your key has a passphrase.{quoted}"
        )
        return LoginNeeded(error("login-failed", message))
    if "Could not resolve hostname" in text and re.fullmatch(r"([^:]+|.*\[.*\]):\d+", name):
        return refuse("bad-host", f"ssh takes a port only after ssh://. Write ssh://{name} as the host.")
    causes = (cause for pattern, cause in _NETWORK_CAUSES if re.search(pattern, text))
    cause = next(causes, f"ssh failed. See whether `ssh {name}` works")
    return LinkLost(error("host-unreachable", f"Can't reach {name}: {cause}.{quoted}"))


def _missing(name: str, printed: Sequence[str], program: str | None) -> Refusal:
    problem = f"There is no program {program} on {name}." if program else f"rltui wasn't found on {name}."
    nearby = [line.removeprefix(NEARBY) for line in printed if line.startswith(NEARBY)]
    if nearby:
        options = "".join(f"\n  --remote-command {shlex.quote(path)}" for path in dict.fromkeys(nearby))
        return refuse("rltui-missing", f"{problem} It is installed there, off the PATH. Pass once:{options}")
    return refuse("rltui-missing", f"{problem}\n{_installing(name)}")


def _installing(name: str, python: str | None = None) -> str:
    if python:
        command = f"{shlex.quote(python)} -m pip install --upgrade ."
    else:
        command = f"python3 -m venv {SUGGESTED_VENV} && {SUGGESTED_VENV}/bin/pip install '.[vllm]'"
    return (
        f"On {name}, in a copy of the source of rltui {rltui_version()}, run:\n  {command}\n"
        "If that version is already installed there, pass --remote-command /path/to/rltui once."
    )


def _last_words(printed: Sequence[str]) -> str:
    lines = [_ESCAPES.sub("", line).strip() for line in printed]
    lines = ["".join(filter(str.isprintable, line))[:200] for line in lines if line]
    return "".join(f"\n  > {line}" for line in lines[-2:])
