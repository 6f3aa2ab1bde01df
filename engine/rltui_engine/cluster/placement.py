"""Reserves the workers' devices all at once, and gives each worker its rank."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rltui_engine.cluster.environment import RankInfo
from rltui_engine.config.schema import Config
from rltui_engine.runs.failure import RunFailure


@dataclass(frozen=True)
class Location:
    """Where Ray has put a worker."""

    node: str
    address: str
    pid: int
    folder: str  # Ray's own, on that node


def peers_per_bundle(config: Config) -> int:
    return int(config.rollout.tensor_parallel) if config.rollout.backend == "vllm" else 1


def bundle_sizes(config: Config) -> list[int]:
    """Ray keeps a bundle on one node, so each holds a set of tensor-parallel peers.

    Trainers fill the same bundles, so that either role can have any. Those left over share the first.
    """
    peers = peers_per_bundle(config)
    whole, rest = divmod(int(config.cluster.workers), peers)
    return [rest] * (rest > 0) + [peers] * whole


def bundles(config: Config) -> list[dict[str, float]]:
    """What to reserve."""
    resources = ("CPU", "GPU") if config.cluster.device == "cuda" else ("CPU",)
    return [dict.fromkeys(resources, size) for size in bundle_sizes(config)]


def rank_order(locations: Sequence[Location], driver_node: str, left_over: int = 0) -> list[int]:
    """Indexes by rank: the driver's node first, and each node's workers together in their bundles' order.

    Tensor-parallel peers and the shards of a replica have consecutive ranks, so they share a node.
    The `left_over` trainers of the first bundle stay first, or a set of peers would straddle two bundles.
    """
    nodes = [location.node for location in locations]
    rest = sorted(range(left_over, len(nodes)), key=lambda index: (nodes[index] != driver_node, nodes[index]))
    return [*range(left_over), *rest]


def assign_ranks(
    config: Config, locations: Sequence[Location], master_port: int | None, threads: int | None = None
) -> list[RankInfo]:
    """Tells each rank of `locations` where to meet the others. Without a port, they must share a node."""
    meeting_file = None if master_port else f"{locations[0].folder}/rltui-{secrets.token_hex(8)}"
    per_address = Counter(location.address for location in locations)
    return [
        RankInfo(
            device=config.cluster.device,
            backend=config.rollout.backend,
            rank=rank,
            world_size=len(locations),
            local_workers=per_address[location.address],
            address=location.address,
            master_address=locations[0].address,
            master_port=master_port or 0,
            meeting_file=meeting_file,
            one_machine=len(per_address) == 1,
            threads=threads,
            samplers=config.rollout.workers,
        )
        for rank, location in enumerate(locations)
    ]


def no_room(
    config: Config, nodes: Sequence[dict[str, float]], free: dict[str, float], seconds: float
) -> RunFailure:
    """Explains a reservation that failed, from each node's resources and from what is free in all."""
    peers, wanted = peers_per_bundle(config), int(config.cluster.workers)
    needs = bundles(config)[0]

    def room(resources: dict[str, float]) -> int:
        return int(min(resources.get(name, 0) for name in needs)) // peers * peers

    # Ray doesn't say what is free on each node, so where other jobs hold a part of several, fewer may fit.
    fits = min(sum(map(room, nodes)), room(free))
    unused = " and ".join(f"{free.get(name, 0):g} {name}" for name in needs)
    together = f", in sets of {peers} on one node for tensor parallel" if peers > 1 else ""
    return RunFailure(
        "no-room",
        f"Ray found no room for {wanted} workers in {seconds:g} s. Each needs a {' and a '.join(needs)}"
        f"{together}; the cluster has {unused} free. Add nodes, end other jobs, or use fewer workers.",
        fix=[f"cluster.workers={fits}"] if 0 < fits < wanted else None,
    )
