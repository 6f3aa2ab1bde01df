"""The Ray actors of one group: placing them, hearing their heartbeats, and ending them."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from rltui_engine.cluster.placement import Location, bundle_sizes, bundles, peers_per_bundle, rank_order
from rltui_engine.cluster.rank import Rank
from rltui_engine.cluster.shared_folder import appears
from rltui_engine.cluster.telemetry import Beat
from rltui_engine.config.schema import Config
from rltui_engine.machine.limits import ProcessState, process_state
from rltui_engine.machine.nvml import whole_name

_ANSWER_SECONDS = 3
_REMOTE_LOOK_SECONDS = 6


class RankActor(Rank):
    """A `Rank`, with what only matters on a cluster: where it is, and what it sees from there."""

    def __init__(self, worker_class: str) -> None:
        super().__init__(worker_class)
        # Ray would set this itself, but not under RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES.
        if gpus := ray.get_runtime_context().get_accelerator_ids()["GPU"]:
            os.environ["CUDA_VISIBLE_DEVICES"] = whole_name(gpus[0].strip())

    def sees(self, marker: Path) -> bool:
        return appears(marker)

    def locate(self) -> Location:
        here = ray.get_runtime_context().get_node_id()
        node = next(node for node in ray.nodes() if node["NodeID"] == here)
        return Location(
            here, node["NodeManagerAddress"], os.getpid(), os.path.dirname(node["RayletSocketName"])
        )


class Heartbeats:
    """Holds each rank's newest beat for the driver.

    A worker can't be asked for it: to answer in mid-call, its calls would have to leave the main thread.
    """

    def __init__(self, ranks: int) -> None:
        self._beats: list[Beat | None] = [None] * ranks

    def put(self, rank: int, beat: Beat) -> None:
        self._beats[rank] = beat

    def read(self) -> list[Beat | None]:
        return self._beats


class Actors:
    """Owns a group's actors. `handles` and `locations` are in rank order once `arrange` has been called."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._size = int(config.cluster.workers)
        self._node = ray.get_runtime_context().get_node_id()
        self._reservation = placement_group(bundles(config), strategy="PACK")
        # Actors work on when Ray's control store has died. Waiting for a reservation asks it, with a timeout.
        self._probe = placement_group([{"memory": 1}])
        here = NodeAffinitySchedulingStrategy(self._node, soft=False)
        actor = ray.remote(num_cpus=0, max_restarts=-1, enable_task_events=False, scheduling_strategy=here)
        self._heartbeats = actor(Heartbeats).remote(self._size)
        self.handles: list[Any] = []
        self.locations: list[Location] = []

    def is_placed(self, seconds: float) -> bool:
        return self._reservation.wait(seconds)

    def resources(self) -> tuple[list[dict[str, float]], dict[str, float]]:
        """What each node has, and what is free in all."""
        return [node["Resources"] for node in ray.nodes() if node["Alive"]], ray.available_resources()

    def create(self, worker_class: str) -> None:
        gpus = int(self._config.cluster.device == "cuda")
        actor = ray.remote(num_cpus=1, num_gpus=gpus)(RankActor)
        for bundle, size in enumerate(bundle_sizes(self._config)):
            placed = actor.options(
                scheduling_strategy=PlacementGroupSchedulingStrategy(self._reservation, bundle)
            )
            self.handles += [placed.remote(worker_class) for _ in range(size)]

    def arrange(self, locations: list[Location]) -> None:
        order = rank_order(locations, self._node, self._size % peers_per_bundle(self._config))
        self.handles = [self.handles[index] for index in order]
        self.locations = [locations[index] for index in order]

    def publisher(self, rank: int) -> Callable[[Beat], None]:
        return partial(_publish, self._heartbeats, rank)

    def read_beats(self) -> list[Beat | None]:
        """Each rank's newest beat. Raises `RayError` if Ray doesn't answer."""
        if not self._probe.wait(_ANSWER_SECONDS):
            raise ray.exceptions.RayError("Ray's control store did not answer.")
        return ray.get(self._heartbeats.read.remote(), timeout=_ANSWER_SECONDS)

    def is_here(self, rank: int) -> bool:
        return rank < len(self.locations) and self.locations[rank].node == self._node

    def state_of(self, rank: int) -> ProcessState:
        location = self.locations[rank]
        if self.is_here(rank):
            return process_state(location.pid)
        there = NodeAffinitySchedulingStrategy(location.node, soft=False)
        look = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=there)(process_state)
        try:
            return ray.get(look.remote(location.pid), timeout=_REMOTE_LOOK_SECONDS)
        except ray.exceptions.GetTimeoutError:
            return "idle"
        except ray.exceptions.RayError:
            return "gone"

    def release(self) -> None:
        for handle in (*self.handles, self._heartbeats):
            ray.kill(handle)
        remove_placement_group(self._reservation)
        remove_placement_group(self._probe)


def _publish(heartbeats: Any, rank: int, beat: Beat) -> None:
    heartbeats.put.remote(rank, beat)
