"""Joins one worker to the others through torch.distributed."""

import socket
from datetime import timedelta

import torch
import torch.distributed as dist

from rltui_engine.cluster.bridge import Bridge
from rltui_engine.cluster.environment import RankInfo
from rltui_engine.machine.meters import GpuMeter, Meter

# Dead and frozen peers are found by their heartbeats, so this only has to outlast a slow, healthy one.
COLLECTIVE_TIMEOUT = timedelta(minutes=30)


def join_group(
    info: RankInfo, rendezvous: socket.socket | None, meter: Meter
) -> tuple[torch.device, Bridge | None]:
    """Joins the other ranks and proves that they can talk. Rank 0 gives its socket, if any, for good.

    Where the roles are split, each has a process group of its own, and a bridge joins the two.
    """
    torch.set_num_threads(info.thread_count)
    device = torch.device("cuda", 0) if info.device == "cuda" else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    store = _store(info, rendezvous)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(
        backend,
        store=dist.PrefixStore(info.role or "both", store),
        rank=info.peers.index(info.rank),
        world_size=len(info.peers),
        timeout=COLLECTIVE_TIMEOUT,
    )
    for place in dict.fromkeys([torch.device("cpu"), device]):
        probe(place)
    bridge = Bridge(info, store, device, COLLECTIVE_TIMEOUT) if info.role else None
    if isinstance(meter, GpuMeter):
        meter.use_torch(torch.cuda)
    return device, bridge


def _store(info: RankInfo, rendezvous: socket.socket | None) -> dist.Store:
    # A TCPStore looks up the name of even a loopback address, which takes long where DNS doesn't answer.
    if info.meeting_file:
        store = dist.FileStore(info.meeting_file, info.world_size)
        store.set_timeout(COLLECTIVE_TIMEOUT)
        return store
    return dist.TCPStore(
        info.master_address,
        rendezvous.getsockname()[1] if rendezvous else info.master_port,
        info.world_size,
        is_master=rendezvous is not None,
        timeout=COLLECTIVE_TIMEOUT,
        master_listen_fd=rendezvous.detach() if rendezvous else None,
    )


def probe(device: torch.device) -> None:
    """One all-reduce, so that a broken link shows before minutes are spent on loading weights."""
    size = dist.get_world_size()
    # Large enough that NCCL uses the transports that it will use in training.
    values = torch.full((2**20 if device.type == "cuda" else 2**10,), dist.get_rank() + 1.0, device=device)
    dist.all_reduce(values)
    if not bool((values == size * (size + 1) / 2).all()):
        library = "NCCL" if device.type == "cuda" else "gloo"
        raise RuntimeError(f"{library} error: a trial all-reduce between the workers gave a wrong sum")
