"""Whether the trackers of log.trackers can work on this machine. It asks no server."""

from __future__ import annotations

import configparser
import netrc
import os
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from rltui_engine.config.schema import LogConfig
from rltui_engine.findings import Finding, warning
from rltui_engine.machine.detection import is_installed

_MODULES = {"tensorboard": "tensorboardX", "wandb": "wandb"}
_NOT_IN_A_PROJECT = "/\\#?%:"
_LONGEST_PROJECT = 128


def tracker_findings(log: LogConfig) -> Iterator[Finding]:
    for tracker in log.trackers:
        if not is_installed(module := _MODULES[tracker]):
            message = f"{tracker} will get no metrics, as it is not installed. Run: pip install {module}"
            yield warning("tracker-missing", message, "log.trackers")
        elif tracker == "wandb":
            yield from _wandb_findings(log)


def wandb_project(log: LogConfig) -> str:
    """WANDB_PROJECT takes the place of the default, but not of a name that the config gives."""
    return (log.project == LogConfig().project and os.environ.get("WANDB_PROJECT")) or log.project


def _wandb_findings(log: LogConfig) -> Iterator[Finding]:
    project = wandb_project(log)
    if len(project) > _LONGEST_PROJECT or set(project) & set(_NOT_IN_A_PROJECT):
        message = (
            f"wandb will get no metrics, as it refuses the project {project!r}: a name has at most "
            f"{_LONGEST_PROJECT} characters, and none of {' '.join(_NOT_IN_A_PROJECT)}. Change "
            f"{'log.project' if project == log.project else 'WANDB_PROJECT'}; a team goes in WANDB_ENTITY."
        )
        yield warning("tracker-project", message, "log.project")
    settings = _wandb_settings()
    if settings.get("mode") not in ("offline", "dryrun", "disabled") and not _has_login(settings):
        message = (
            "wandb will get no metrics, as the machine that trains is not logged in. "
            "Run `wandb login` there, or set WANDB_API_KEY or WANDB_MODE=offline."
        )
        yield warning("tracker-login", message, "log.trackers")


def _wandb_settings() -> dict[str, str]:
    """Its files and variables. Importing wandb to ask would take longer than the whole check."""
    home = os.path.expanduser(os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb"))
    here = os.environ.get("WANDB_DIR", ".")
    files = configparser.ConfigParser(interpolation=None)
    files.add_section("default")
    with suppress(configparser.Error, ValueError):
        files.read([f"{home}/settings", f"{here}/wandb/settings", f"{here}/.wandb/settings"])
    variables = {
        name[6:].lower(): text for name, text in os.environ.items() if name.startswith("WANDB_") and text
    }
    return {**files["default"], **variables}


def _has_login(settings: dict[str, str]) -> bool:
    if settings.get("api_key") or settings.get("identity_token_file"):
        return True
    try:
        host = urlsplit(settings.get("base_url", "https://api.wandb.ai")).netloc
        logins = netrc.netrc(os.path.expanduser(os.environ.get("NETRC", "~/.netrc")))
    except (OSError, ValueError, netrc.NetrcParseError):
        return False
    return any(logins.authenticators(name) for name in (host, host.partition(":")[0]))
