"""A Ray of this run's own: the control store, one raylet and the workers, and nothing else.

`ray.init` would add an autoscaler, a log monitor, a usage reporter and two agents: five more Python
processes to wait for and to hold in memory. It has no switches for them, so this module builds the node
from Ray's internals, which is why Ray's minor version is pinned.
"""

import importlib
import shutil
import site
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import Popen
from typing import Any

import psutil
from ray._private import services
from ray._private.node import Node
from ray._private.parameter import RayParams

from rltui_engine.cluster.environment import LOOPBACK
from rltui_engine.cluster.guards import make_private_home

# Only token ids and log-probs pass through it. Its pages are touched as they are used; beyond it, Ray spills.
OBJECT_STORE_BYTES = 2**30
_SYSTEM_CONFIG = {
    "worker_niceness": 0,
    "process_group_cleanup_enabled": False,  # workers stay in the driver's group, and end with it
    "memory_monitor_refresh_ms": 0,  # it kills at 95% of RAM, even if others hold that; the kernel decides
    "enable_pipe_based_agent_to_parent_health_check": True,
    "enable_metrics_collection": False,
    "enable_timeline": False,
    "task_events_report_interval_ms": 0,
    "event_stats": False,
    "health_check_failure_threshold": 1000,  # a machine that swaps or sleeps has not lost its only node
}
_AGENT_FLAGS = ("--dashboard_agent_command=", "--runtime_env_agent_command=")
_AGENT_PORTS = ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN", "RUNTIME_ENV_AGENT")
_raylet: Any = importlib.import_module("ray._raylet")  # its type stub lacks what is used here
_EXIT_SECONDS = 8
_KEPT_LOGS = ("raylet.out", "raylet.err", "gcs_server.out", "gcs_server.err")


class _LeanNode(Node):
    def start_api_server(self, **_: Any) -> None:
        """Even without a dashboard, Ray would start this process to report usage."""

    def start_raylet(self, *args: Any, **kwargs: Any) -> None:
        for name in _AGENT_PORTS:  # the raylet waits for its agents to write these; -1 is "not serving"
            _raylet.persist_port(
                self.get_session_dir_path(), self.node_id, getattr(_raylet, f"{name}_PORT_NAME"), -1
            )
        super().start_raylet(*args, **kwargs)


@contextmanager
def embedded_ray(scratch: Path, logs: Path, workers: int, gpus: int) -> Iterator[str]:
    """Gives the address to connect to. The kernel ends Ray when the thread that entered here ends."""
    parameters = RayParams(
        node_ip_address=LOOPBACK,
        num_cpus=workers,  # Ray starts a process for each at once, and these become the workers
        num_gpus=gpus,
        resources={"TPU": 0},  # or Ray asks a metadata address about any TPU that it finds
        object_store_memory=min(OBJECT_STORE_BYTES, psutil.virtual_memory().total // 16),
        temp_dir=str(scratch),
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        _system_config=dict(_SYSTEM_CONFIG),
    )
    started: list[Popen[bytes]] = []
    try:
        with _lean_processes(make_private_home(scratch), started):
            node = _LeanNode(parameters, head=True, shutdown_at_exit=False, ray_init_cluster=True)
        yield node.gcs_address
    finally:
        _kill(started)
        _keep_logs(scratch / "session_latest" / "logs", logs / "ray")


@contextmanager
def _lean_processes(home: Path, started: list[Popen[bytes]]) -> Iterator[None]:
    """Changes how Ray starts its processes. Setting HOME in this process would mislead its other threads."""
    start = services.start_ray_process

    def start_lean(command: list[str], *args: Any, env_updates: Any = None, **kwargs: Any) -> Any:
        variables = (env_updates or {}) | {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
        info = start([_lean_argument(part) for part in command], *args, env_updates=variables, **kwargs)
        started.append(info.process)
        return info

    services.start_ray_process = start_lean
    try:
        yield
    finally:
        services.start_ray_process = start


def _lean_argument(argument: str) -> str:
    flag, equals, _ = argument.partition("=")
    if flag + equals in _AGENT_FLAGS:
        # The raylet insists on two living agents. They serve metrics and runtime environments, unused here.
        # A shell stands in for each: it ignores the arguments that the raylet adds, and ends with its pipe.
        return f'{flag}=/bin/sh -c "read _" rltui-idle-agent'
    return argument


def _kill(started: list[Popen[bytes]]) -> None:
    """Ray's own shutdown takes seconds, and asks politely, which a frozen worker doesn't hear."""
    processes = []
    for pid in [process.pid for process in started if process.poll() is None]:
        with suppress(psutil.Error):
            processes += [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]
    for process in reversed(processes):
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _EXIT_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    """A process holds its GPU until its last thread is gone, which can be after it shows as a zombie."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def _keep_logs(source: Path, target: Path) -> None:
    for name in _KEPT_LOGS:
        with suppress(OSError):
            if (source / name).stat().st_size:
                target.mkdir(exist_ok=True)
                shutil.copyfile(source / name, target / name)
