"""A Ray of this run's own, on this machine: starting it, and ending every process of it."""

import os
import shutil
import site
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rltui_engine.cluster.guards import make_private_home

# Only token ids and log-probs pass through it. Its pages are touched as they are used; beyond it, Ray spills.
OBJECT_STORE_BYTES = 2**30
_EXIT_SECONDS = 8
_KEPT_LOGS = ("raylet.out", "raylet.err", "gcs_server.out", "gcs_server.err")


@contextmanager
def embedded_ray(
    init: Callable[..., None], scratch: Path, logs: Path, cpus: int, gpus: int
) -> Iterator[None]:
    """Runs Ray, through `init`, for the block. The kernel ends it when the thread that entered here ends."""
    import ray

    others = set(psutil.Process().children())
    processes: list[psutil.Process] = []
    try:
        with _private_folders(scratch):
            init(
                "local",
                include_dashboard=False,
                num_cpus=cpus,  # Ray starts a process for each at once, and these become the actors
                num_gpus=gpus,
                resources={"TPU": 0},  # or Ray asks a metadata address about any TPU that it finds
                object_store_memory=min(OBJECT_STORE_BYTES, psutil.virtual_memory().total // 16),
                log_to_driver=False,
            )
        started = set(psutil.Process().children()) - others
        try:
            yield
        finally:
            processes = _with_descendants(started)  # now, as Ray's shutdown orphans those that it misses
        ray.shutdown()  # not after an error: it would wait for a Ray that may be gone
    finally:
        _kill(processes)
        _keep_logs(scratch / "ray" / "session_latest" / "logs", logs / "ray")


@contextmanager
def _private_folders(scratch: Path) -> Iterator[None]:
    """Points the processes that start in the block at `scratch`, for their HOME and their files."""
    # Relative entries would be lost, since Ray starts in another working folder.
    path = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    variables = {
        "HOME": str(make_private_home(scratch)),
        "RAY_TMPDIR": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(path),
    }
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _with_descendants(parents: set[psutil.Process]) -> list[psutil.Process]:
    processes = []
    for parent in parents:
        with suppress(psutil.Error):
            processes += [parent, *parent.children(recursive=True)]
    return processes


def _kill(processes: list[psutil.Process]) -> None:
    """Ends processes and waits for them. Ray only asks its workers to go, which a frozen one doesn't hear."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _EXIT_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    """Whether a process may still hold its GPU: until its last thread is gone, even as a zombie."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def _keep_logs(source: Path, target: Path) -> None:
    for name in _KEPT_LOGS:
        with suppress(OSError):
            if (source / name).stat().st_size:
                target.mkdir(exist_ok=True)
                shutil.copyfile(source / name, target / name)
