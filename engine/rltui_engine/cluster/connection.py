"""Connects the driver to Ray: one of its own, or a cluster that is already running and stays so."""

import logging
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from rltui_engine.cluster.guards import make_scratch_folder
from rltui_engine.runs.failure import RunFailure

CONNECT_SECONDS = 10


def is_embedded(address: str) -> bool:
    return address.lower() == "local"


@contextmanager
def connect(address: str, workers: int, gpus: int, logs: Path, scratch: Path | None = None) -> Iterator[None]:
    """`guard_environment` comes first. `workers` and `gpus` size an embedded Ray."""
    import ray

    with ExitStack() as stack:
        if is_embedded(address):
            from rltui_engine.cluster.embedded import embedded_ray

            if scratch is None:
                scratch = make_scratch_folder()
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            _init(stack.enter_context(embedded_ray(scratch, logs, workers, gpus)), relay_output=False)
        else:
            _join(address)
        yield
        ray.shutdown()  # not after an error: it would wait for a Ray that may be gone


def _init(address: str, relay_output: bool) -> None:
    import ray
    from ray.job_config import JobConfig

    # As a "client job" it doesn't put the working folder on the workers' path, to shadow their imports.
    job = JobConfig(_client_job=True)
    ray.init(address, job_config=job, log_to_driver=relay_output, logging_level=logging.ERROR)


def _join(address: str) -> None:
    from ray.exceptions import AuthenticationError

    _check_reachable(os.environ.get("RAY_ADDRESS", address) if address == "auto" else address)
    try:
        _init(address, relay_output=True)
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
    """Ray itself would go on trying for minutes."""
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
