"""What must be settled before Ray is imported, so that it keeps to this machine and reports nothing."""

import os
import secrets
import tempfile
from pathlib import Path

from rltui_engine.cluster.environment import NO_REPORTS

# A socket's path holds 107 bytes, and Ray adds up to 68 to its folder's.
_LONGEST_SCRATCH_PARENT = 20
# These describe a cluster of the user's. An embedded Ray must not take them for its own.
_CLUSTER_VARIABLES = (
    "RAY_AUTH_TOKEN_PATH",
    "RAY_ADDRESS",
    "RAY_REDIS_ADDRESS",
    "RAY_GCS_SERVER_PORT",
    "RAY_OVERRIDE_RESOURCES",
)
# Ray reads each of its settings from a variable, and passes over those that it doesn't know.
_EMBEDDED_SETTINGS = {
    "RAY_worker_niceness": "0",
    "RAY_process_group_cleanup_enabled": "0",  # workers stay in the driver's group, and end with it
    "RAY_memory_monitor_refresh_ms": "0",  # it kills at 95% of RAM, even if others hold that
    "RAY_health_check_failure_threshold": "1000",  # a machine that swaps or sleeps has not lost its only node
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "AUTOSCALER_METRIC_PORT": "0",  # any free port: the usual ones are left to a cluster of the user's
    "DASHBOARD_METRIC_PORT": "0",
}


def guard_environment(embedded: bool) -> None:
    """Sets the variables that Ray reads as it is imported, and that its processes inherit."""
    os.environ.update(NO_REPORTS, RAY_USAGE_STATS_ENABLED="0")
    # Despite its name, this decides on Linux too whether Ray takes loopback for its own address, or looks
    # for a route to a public one. A driver that joins a cluster is told its address by the node it is on.
    # There is no public switch. If Ray drops this one, test_it_listens_on_loopback_only fails.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Ray's crash handler takes SIGTERM too, and aborts the process seconds later, in the middle of a stop.
    os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"
    if embedded:
        os.environ.update(_EMBEDDED_SETTINGS)
        # A token for this run alone, in place of the one in ~/.ray that all of a user's clusters share.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        for name in _CLUSTER_VARIABLES:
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
