"""The Ray actors of one group: placing them, hearing their heartbeats, and ending them."""

import dataclasses
import json
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray._private.worker import global_worker
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from rltui_engine.cluster.placement import Location, bundles, peers_per_bundle, rank_order
from rltui_engine.cluster.rank import Rank
from rltui_engine.cluster.shared_folder import appears
from rltui_engine.cluster.telemetry import Beat
from rltui_engine.config.schema import Config
from rltui_engine.machine.limits import ProcessState, process_state

# Heartbeats go through Ray's key-value store: a worker's one thread for calls stays its main thread, and
# no further port is opened.
_NAMESPACE = b"rltui"
_STORE_SECONDS = 3
_REMOTE_LOOK_SECONDS = 6


class RankActor(Rank):
    def sees(self, marker: Path) -> bool:
        return appears(marker)

    def locate(self) -> Location:
        node = global_worker.node
        return Location(node.node_id, node.node_ip_address, os.getpid(), node.get_session_dir_path())


class Actors:
    """`handles` and `locations` are in rank order once `arrange` has been called."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._node = ray.get_runtime_context().get_node_id()
        name = secrets.token_hex(8)
        self._keys = [f"{name}/{rank}".encode() for rank in range(int(config.cluster.workers))]
        self._reservation = placement_group(bundles(config), strategy="PACK")
        self.handles: list[Any] = []
        self.locations: list[Location] = []

    def is_placed(self, seconds: float) -> bool:
        return self._reservation.wait(seconds)

    def free_resources(self) -> list[dict[str, float]]:
        return list(available_resources_per_node().values())

    def create(self, worker_class: str) -> None:
        gpus = int(self._config.cluster.device == "cuda")
        actor = ray.remote(num_cpus=1, num_gpus=gpus)(RankActor)
        for index in range(len(self._keys)):
            bundle = index // peers_per_bundle(self._config)
            strategy = PlacementGroupSchedulingStrategy(self._reservation, bundle)
            self.handles.append(actor.options(scheduling_strategy=strategy).remote(worker_class))

    def arrange(self, locations: list[Location]) -> None:
        order = rank_order(locations, self._node)
        self.handles = [self.handles[index] for index in order]
        self.locations = [locations[index] for index in order]

    def publisher(self, rank: int) -> Callable[[Beat], None]:
        return partial(_publish, self._keys[rank])

    def read_beats(self) -> list[Beat | None]:
        found = global_worker.gcs_client.internal_kv_multi_get(self._keys, _NAMESPACE, _STORE_SECONDS)
        return [Beat(**json.loads(found[key])) if key in found else None for key in self._keys]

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
        for handle in self.handles:
            ray.kill(handle)
        remove_placement_group(self._reservation)
        for key in self._keys:
            with suppress(ray.exceptions.RayError):
                global_worker.gcs_client.internal_kv_del(key, False, _NAMESPACE, _STORE_SECONDS)


def _publish(key: bytes, beat: Beat) -> None:
    value = json.dumps(dataclasses.asdict(beat)).encode()
    global_worker.gcs_client.internal_kv_put(key, value, True, _NAMESPACE, _STORE_SECONDS)
