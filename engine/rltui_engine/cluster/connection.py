"""Connects the driver to Ray: one of its own, or a cluster that is already running and stays so."""

import logging
import os
import socket
import sysconfig
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rltui_engine.cluster.embedded import embedded_ray
from rltui_engine.runs.failure import RunFailure

CONNECT_SECONDS = 10


def is_embedded(address: str) -> bool:
    return address.lower() == "local"


@contextmanager
def connect(address: str, cpus: int, gpus: int, logs: Path, scratch: Path) -> Iterator[None]:
    """Keeps this process connected for the block. `cpus`, `gpus` and `scratch` are for an embedded Ray.

    `guard_environment` comes first. `ray.init` can only be given a HOME and a working folder by changing
    this process's own, so until the block begins no other thread may use them, or start a process.
    """
    import ray

    if is_embedded(address):
        with embedded_ray(_init, scratch, logs, cpus, gpus):
            yield
    else:
        _join(address)
        yield
        ray.shutdown()  # not after an error: it would wait for a Ray that may be gone


def _init(address: str, **options: Any) -> None:
    import ray

    # Ray puts the working folder first on the workers' path, where a user's `secrets.py` would shadow
    # Python's. This folder is on their path anyway.
    with chdir(sysconfig.get_path("stdlib")):
        ray.init(address, logging_level=logging.ERROR, **options)


def _join(address: str) -> None:
    from ray.exceptions import AuthenticationError

    _check_reachable(os.environ.get("RAY_ADDRESS", address) if address == "auto" else address)
    try:
        _init(address, log_to_driver=True)
    except AuthenticationError as problem:
        raise RunFailure(
            "cluster-token",
            f"The Ray cluster at {address} wants its token. Copy ~/.ray/auth_token from its head node, "
            "or set RAY_AUTH_TOKEN; for a cluster without one, set RAY_AUTH_MODE=disabled.",
            details=str(problem),
        ) from problem
    except (ConnectionError, RuntimeError, ValueError) as problem:
        reason = str(problem.__cause__ or problem).strip().partition("\n")[0]
        raise _unreachable(address, reason) from problem


def _check_reachable(address: str) -> None:
    """Refuses an address where nothing listens. Ray itself would go on trying for minutes."""
    if address == "auto":
        return
    if "://" in address:
        raise _unreachable(address, "rltui takes the head node's HOST:PORT, not a Ray Client URL")
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("an address is HOST:PORT, auto or local")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as problem:
        raise _unreachable(address, getattr(problem, "strerror", None) or str(problem)) from problem


def _unreachable(address: str, reason: str) -> RunFailure:
    return RunFailure(
        "cluster-unreachable",
        f"Could not join the Ray cluster at {address}: {reason.rstrip('.')}. Run rltui on one of the "
        "cluster's nodes, where `ray status` works, with the same versions of Ray and Python.",
    )
