"""torch.distributed for one worker. Torch is imported late, after the worker has set its variables."""

from __future__ import annotations

import socket
from datetime import timedelta
from typing import TYPE_CHECKING

from rltui_engine.cluster.environment import Seat

if TYPE_CHECKING:
    import torch

# Dead and frozen peers are found by their heartbeats, so this only has to outlast a slow, healthy one.
COLLECTIVE_TIMEOUT = timedelta(minutes=30)


def open_rendezvous(address: str) -> socket.socket:
    """Rank 0's listening socket. Torch's own would bind every interface, whatever MASTER_ADDR says."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, 0), family=family, backlog=socket.SOMAXCONN)


def join_group(seat: Seat, rendezvous: socket.socket | None) -> torch.device:
    """Joins the other ranks and proves that they can talk. Rank 0 gives its socket, if any, for good."""
    import torch
    import torch.distributed as dist

    torch.set_num_threads(seat.thread_count)
    device = torch.device("cuda", 0) if seat.device == "cuda" else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    store = _store(seat, rendezvous)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(
        backend, store=store, rank=seat.rank, world_size=seat.world_size, timeout=COLLECTIVE_TIMEOUT
    )
    for place in dict.fromkeys([torch.device("cpu"), device]):
        probe(place)
    return device


def _store(seat: Seat, rendezvous: socket.socket | None) -> torch.distributed.Store:
    import torch.distributed as dist

    # A TCPStore looks up the name of even a loopback address, which takes long where DNS doesn't answer.
    if seat.meeting_file:
        store = dist.FileStore(seat.meeting_file, seat.world_size)
        store.set_timeout(COLLECTIVE_TIMEOUT)
        return store
    return dist.TCPStore(
        seat.master_address,
        rendezvous.getsockname()[1] if rendezvous else seat.master_port,
        seat.world_size,
        is_master=rendezvous is not None,
        timeout=COLLECTIVE_TIMEOUT,
        master_listen_fd=rendezvous.detach() if rendezvous else None,
    )


def probe(device: torch.device) -> None:
    """One all-reduce, so that a broken link shows before minutes are spent on loading weights."""
    import torch
    import torch.distributed as dist

    size = dist.get_world_size()
    # Large enough that NCCL uses the transports that it will use in training.
    values = torch.full((2**20 if device.type == "cuda" else 2**10,), dist.get_rank() + 1.0, device=device)
    dist.all_reduce(values)
    if not bool((values == size * (size + 1) / 2).all()):
        library = "NCCL" if device.type == "cuda" else "gloo"
        raise RuntimeError(f"{library} error: a trial all-reduce between the workers gave a wrong sum")
