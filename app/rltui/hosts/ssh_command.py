"""The one ssh command that rltui runs. Only the host's name varies: all else goes on stdin."""

from __future__ import annotations

import os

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
        'try "$("$SHELL" -lc "command -v rltui" </dev/null 2>/dev/null | tail -n 1)"; fi;',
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
    "ForwardAgent=no",
    "ForwardX11=no",
    "ServerAliveInterval=10",
)


def check_destination(name: str) -> None:
    if name.startswith("-"):
        raise refuse("bad-host", f"{name!r} is not a host: ssh would take it for an option.")
    if not is_destination(name):
        raise refuse(
            "bad-host", f"{name!r} is not a host. Give an alias from ~/.ssh/config, or USER@ADDRESS."
        )


def ssh_arguments(name: str, may_ask: bool) -> list[str]:
    """The command for ssh, which leaves Ctrl-C to the viewer. RLTUI_SSH is shell text, like git's."""
    check_destination(name)
    program = os.environ.get("RLTUI_SSH", "").strip() or "exec ssh"
    options = _OPTIONS if may_ask else (*_OPTIONS, "BatchMode=yes", f"ConnectTimeout={CONNECT_SECONDS}")
    flags = [word for option in options for word in ("-o", option)]
    ssh = ["/bin/sh", "-c", f'trap "" INT; {program} "$@"', "sh"]
    return [*ssh, "-T", *flags, name, f"sh -c '{_START_SERVER}'"]


def opening_lines(program: str | None, search: bool) -> bytes:
    """Where rltui is on the host, and whether to look in the usual places if it isn't there."""
    path = program or ""
    # The user's shell may have expanded `~` to the home here, which need not be the home there.
    from_home = os.path.expanduser(path).removeprefix(os.path.expanduser("~") + "/")
    return os.fsencode(f"{path}\n{from_home}\n{'yes' if search else 'no'}\n")
