"""The host aliases in the user's SSH config."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from rltui.hosts.base import LOCAL

# ssh hands names to a shell in ProxyCommand and Match exec, so only what a name needs is let through.
_DESTINATION = re.compile(r"(ssh://)?(\w[\w.+-]*@)*(\w[\w.+%:-]*|:[\w.%:]+|\[[\w.%:]+\](:\d+)?)")


def is_destination(name: str) -> bool:
    return _DESTINATION.fullmatch(name) is not None


def ssh_aliases() -> list[str]:
    """The hosts that the config names, in order, without patterns. A missing or broken config has none."""
    words = dict.fromkeys(_host_words(_config_file(), set()))
    return [word for word in words if is_destination(word) and word != LOCAL]


def _config_file() -> Path:
    words = _split(os.environ.get("RLTUI_SSH", ""))
    chosen = words[words.index("-F") + 1] if "-F" in words[:-1] else "~/.ssh/config"
    return Path(os.path.expanduser(chosen))


def _host_words(path: Path, seen: set[str]) -> Iterator[str]:
    if os.path.realpath(path) in seen or not os.path.isfile(path):
        return
    seen.add(os.path.realpath(path))
    try:
        text = path.read_text(errors="replace")
    except OSError:
        return
    for keyword, rest in re.findall(r"(?im)^[ \t]*(host|include)[ \t=]+([^\0\n]*)$", text):
        for word in _split(rest):
            if keyword.lower() == "host":
                yield word
                continue
            pattern = os.path.join(glob.escape(os.path.expanduser("~/.ssh")), os.path.expanduser(word))
            for included in sorted(glob.glob(pattern)):
                yield from _host_words(Path(included), seen)


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        return []
