"""What must be settled before Ray is imported, so that it keeps to this machine and reports nothing."""

import os
import secrets
import tempfile
from pathlib import Path

from rltui_engine.cluster.environment import NO_REPORTS

# A socket's path holds 107 bytes, and Ray adds up to 70 to its folder's.
_LONGEST_SCRATCH_PARENT = 20


def guard_environment(embedded: bool) -> None:
    os.environ.update(NO_REPORTS, RAY_USAGE_STATS_ENABLED="0")
    # Despite its name, this decides on Linux too whether Ray takes loopback for its own address, or looks
    # for a route to a public one. A driver that joins a cluster is told its address by the node it is on.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Ray's crash handler takes SIGTERM too, and aborts the process seconds later, in the middle of a stop.
    os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"
    if embedded:
        # A token for this run alone, in place of the one in ~/.ray that all of a user's clusters share.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        for name in ("RAY_AUTH_TOKEN_PATH", "RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_GCS_SERVER_PORT"):
            os.environ.pop(name, None)


def make_scratch_folder() -> Path:
    """A private folder whose path is short enough for Ray's sockets, whatever TMPDIR says."""
    preferred = tempfile.gettempdir()
    parent = preferred if len(os.fsencode(preferred)) <= _LONGEST_SCRATCH_PARENT else "/tmp"
    return Path(tempfile.mkdtemp(prefix="rltui-", dir=parent))


def make_private_home(scratch: Path) -> Path:
    """A HOME for Ray's processes. Without this file, its usage module queries cloud metadata addresses."""
    home = scratch / "home"
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return home
