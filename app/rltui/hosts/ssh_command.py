"""The one ssh command that rltui runs. Only the host's name varies: all else goes on stdin."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping

from rltui.hosts.ssh_config import is_destination
from rltui_engine.findings import refuse

CONNECT_SECONDS = 15
SUGGESTED_VENV = "~/rltui-env"
NEARBY = "rltui-nearby:"
MISSING = "rltui-is-missing"

# Reads `opening_lines`, finds rltui and becomes `rltui serve`. The login shell may be
# csh or fish, so this holds no single quote, backslash, exclamation mark or newline.
_START_SERVER = " ".join(
    (
        "IFS= read -r given; IFS= read -r from_home; read -r search; cd;",
        'try() { p=$(command -v -- "$1") && [ -f "$p" ] && [ -x "$p" ] && exec "$p" serve; };',
        'try "$given"; try "$HOME/$from_home"; if [ "$search" = yes ]; then',
        f"try rltui; try ~/.local/bin/rltui; try {SUGGESTED_VENV}/bin/rltui;",
        'try "$("$SHELL" -lc "command -v rltui" </dev/null 2>/dev/null | tail -n 1)";',
        # csh takes -l only as its sole argument.
        'try "$(PATH=$(echo "echo; exec printenv PATH" | "$SHELL" -l 2>/dev/null | tail -n 1);',
        'command -v rltui)"; fi;',
        "echo; for p in ~/.venv ~/* ~/*/.venv ~/.venvs/*",
        "~/*/envs/* ~/.conda/envs/* /opt/conda /opt/conda/envs/*;",
        f'do [ -x "$p/bin/rltui" ] && echo "{NEARBY}$p/bin/rltui"; done;',
        f"echo {MISSING}",
    )
)

_OPTIONS = (
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "LogLevel=INFO",  # the default; what ssh prints is all there is to tell why it failed
)
# A shared connection keeps the options of whoever opened it, for everyone who joins it later.
_UNSHARED_OPTIONS = ("ForwardAgent=no", "ForwardX11=no")


def check_destination(name: str) -> None:
    if name.startswith("-"):
        raise refuse("bad-host", f"{name!r} is not a host: ssh would take it for an option.")
    if not is_destination(name):
        raise refuse(
            "bad-host", f"{name!r} is not a host. Give an alias from ~/.ssh/config, or USER@ADDRESS."
        )


def users_settings(name: str) -> dict[str, str]:
    """What the user's config says for a host, by lower-case keyword. It connects to nothing."""
    check_destination(name)
    try:
        done = subprocess.run(
            _ssh("-G", name), stdin=subprocess.DEVNULL, capture_output=True, timeout=CONNECT_SECONDS
        )
    except subprocess.TimeoutExpired:  # in a `Match exec`, which the connection will meet too
        return {}
    return dict(line.partition(" ")[::2] for line in done.stdout.decode(errors="replace").splitlines())


def may_be_master(settings: Mapping[str, str]) -> bool:
    """Whether the user's own sessions may come to run through the connection that rltui opens."""
    return "controlpath" in settings and settings.get("controlmaster") != "false"


def ssh_arguments(name: str, may_ask: bool, settings: Mapping[str, str] = {}) -> list[str]:
    """The command that starts rltui on a host, given the `users_settings` for it."""
    check_destination(name)
    is_shared = may_be_master(settings)
    options = [*_OPTIONS] if is_shared else [*_OPTIONS, *_UNSHARED_OPTIONS]
    if not is_shared or settings.get("serveraliveinterval") == "0":
        options.append("ServerAliveInterval=10")
    if not may_ask:
        options += ["BatchMode=yes", f"ConnectTimeout={CONNECT_SECONDS}"]
    flags = [word for option in options for word in ("-o", option)]
    return _ssh("-T", *flags, name, f"sh -c '{_START_SERVER}'")


def _ssh(*arguments: str) -> list[str]:
    """It leaves Ctrl-C to the viewer. RLTUI_SSH is shell text, like git's."""
    program = os.environ.get("RLTUI_SSH", "").strip() or "exec ssh"
    return ["/bin/sh", "-c", f'trap "" INT; {program} "$@"', "sh", *arguments]


def opening_lines(program: str | None, search: bool) -> bytes:
    """Where rltui is on the host, and whether to look in the usual places if it isn't there."""
    path = program or ""
    # The user's shell may have expanded `~` to the home here, which need not be the home there.
    from_home = os.path.expanduser(path).removeprefix(os.path.expanduser("~") + "/")
    return os.fsencode(f"{path}\n{from_home}\n{'yes' if search else 'no'}\n")
