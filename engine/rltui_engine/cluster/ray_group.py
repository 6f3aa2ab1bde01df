"""The group of workers that a run uses. Ray is imported late, on a thread, so that the driver gets on."""

from __future__ import annotations

import os
import threading
import time
import traceback
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltui_engine.cluster.connection import connect, is_embedded
from rltui_engine.cluster.environment import settings_to_pass_on
from rltui_engine.cluster.guards import guard_environment
from rltui_engine.cluster.monitor import Monitor, Timeouts, name_ranks
from rltui_engine.cluster.placement import assign_ranks, no_room
from rltui_engine.cluster.rank import WORKER_CLASS, Crash, Reply
from rltui_engine.cluster.shared_folder import marker_in, not_shared
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.machine.limits import out_of_memory_kills
from rltui_engine.runs.failure import Fault, RunFailure, diagnose
from rltui_engine.runs.progress import RunProgress

if TYPE_CHECKING:
    from rltui_engine.cluster.actors import Actors

POLL_SECONDS = 0.25
# When one rank fails, its peers fail too, and their errors can arrive before the one that caused them.
PEER_GRACE_SECONDS = 3
CLOSE_SECONDS = 10
# How long before a death an out-of-memory kill on this machine counts as its cause.
RECENT_SECONDS = 20
RAY_LOST = "ray-lost"


class GroupClosed(BaseException):
    """The group was closed under a call. Like KeyboardInterrupt, this is not for `except Exception`."""


@contextmanager
def start_workers(
    config: ResolvedConfig,
    progress: RunProgress,
    logs: Path,
    scratch: Path,
    shared: Path | None = None,
) -> Iterator[RayGroup]:
    """Starts Ray and the workers in the background. The first call waits until they are up.

    Until the group is `connected`, leave HOME and the working folder alone, and start no process.
    `scratch` is for an embedded Ray's sockets. `shared` is a folder that workers on other nodes must see.
    """
    guard_environment(is_embedded(config.cluster.address))
    group = RayGroup(config, progress, logs, shared=shared)
    keeper = threading.Thread(target=_keep, args=(group, config, logs, scratch), name="ray", daemon=True)
    keeper.start()
    try:
        yield group
    finally:
        group.close()
        # A Ray that is still starting holds no device, and is left to the watchdog.
        if group.connected.is_set():
            keeper.join(CLOSE_SECONDS)


def _keep(group: RayGroup, config: ResolvedConfig, logs: Path, scratch: Path) -> None:
    gpus = group.size if config.cluster.device == "cuda" else 0
    processes = group.size + 1  # one holds the heartbeats
    with group.failing(), connect(config.cluster.address, processes, gpus, logs, scratch):
        group.serve()


class RayGroup:
    """A `WorkerGroup` of Ray actors. One thread runs `serve` while Ray is connected; others make calls."""

    def __init__(
        self,
        config: ResolvedConfig,
        progress: RunProgress,
        logs: Path,
        timeouts: Timeouts = Timeouts(),  # noqa: B008 (it is frozen)
        worker_class: str = WORKER_CLASS,
        shared: Path | None = None,
    ) -> None:
        self.size = config.cluster.workers
        self.failure: RunFailure | None = None
        # The loss of workers that only generate fails their calls alone, so that the trainers can still save.
        self._samplers_failure: RunFailure | None = None
        self._config, self._logs, self._timeouts, self._worker_class = config, logs, timeouts, worker_class
        self._progress, self._shared = progress, shared
        self._monitors = [Monitor(progress, range(config.trainers), timeouts)]
        if config.rollout.workers:
            self._monitors.append(Monitor(progress.samplers, range(config.trainers, self.size), timeouts))
        self._kills = deque([out_of_memory_kills()], maxlen=round(RECENT_SECONDS / POLL_SECONDS))
        self.connected, self._ready, self._closed = threading.Event(), threading.Event(), threading.Event()
        self.prepared = threading.Event()  # each worker has made its imports, and is about to join
        self._calling = [threading.Lock() for _ in range(self.size)]
        self._actors: Actors

    def call(self, method: str, *args: Any, ranks: range | None = None) -> list[Any]:
        return self.scatter(method, [args] * len(ranks or range(self.size)), ranks)

    def scatter(
        self, method: str, arguments: Sequence[tuple[Any, ...]], ranks: range | None = None
    ) -> list[Any]:
        own = dict(zip(ranks or range(self.size), arguments, strict=True))
        while not self._ready.wait(POLL_SECONDS):
            self._check()
        with self._turn(own):
            phases = {rank: self._monitor_of(rank).progress.phase_number for rank in own}
            return self._on_ranks("call", {rank: (phases[rank], method, tuple(own[rank])) for rank in own})

    def stacks(self) -> dict[int, str | None]:
        return {rank: stack for monitor in self._monitors for rank, stack in monitor.stacks().items()}

    def close(self) -> None:
        self._closed.set()

    def serve(self) -> None:
        """Starts the workers and keeps them until `close`. What goes wrong lands in `failure`."""
        from rltui_engine.cluster.actors import Actors

        self.connected.set()
        self._actors = Actors(self._config)
        watcher = threading.Thread(target=self._watch, name="monitor", daemon=True)
        with self.failing():
            self._place()
            self._check_shared_folder()
            self._start(watcher)
            self._ready.set()
        self._closed.wait()
        if watcher.is_alive():
            watcher.join()
        if self.failure and self.failure.code == RAY_LOST:
            raise self.failure  # nothing can be released, and trying would block
        with self._turn(range(self.size)):
            self._actors.release()

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Keeps an error as the group's `failure`, for its own threads, which have no caller to raise to."""
        try:
            yield
        except GroupClosed:
            pass
        except RunFailure as failure:
            self._fail(failure)
        except Exception:
            self._fail(self._diagnose(Fault("driver-error", traceback.format_exc())))

    def _place(self) -> None:
        deadline = time.monotonic() + self._timeouts.placement
        while not self._actors.is_placed(1):
            self._check()
            if time.monotonic() > deadline:
                raise no_room(self._config, *self._actors.resources(), self._timeouts.placement)
        self._actors.create(self._worker_class)
        self._actors.arrange(self._on_all("locate", [()] * self.size, self._timeouts.process_start))

    def _check_shared_folder(self) -> None:
        if self._shared is None or all(map(self._actors.is_here, range(self.size))):
            return
        with marker_in(self._shared) as marker:
            seen = self._on_all("sees", [(marker,)] * self.size, self._timeouts.process_start)
        if blind := [self._actors.locations[rank].address for rank, sees in enumerate(seen) if not sees]:
            raise not_shared(self._shared, blind)

    def _start(self, watcher: threading.Thread) -> None:
        locations = self._actors.locations
        port = None
        if any(location.node != locations[0].node for location in locations):
            (port,) = self._on_all("listen", [(locations[0].address,)], self._timeouts.process_start)
        threads = os.environ.get("OMP_NUM_THREADS", "")
        infos = assign_ranks(self._config, locations, port, int(threads) if threads.isdecimal() else None)
        # An embedded Ray's workers inherit the driver's variables, but not its HOME or its working folder.
        if is_embedded(self._config.cluster.address):
            settings, folder = {"HOME": os.path.expanduser("~")}, Path.cwd()
        else:
            settings, folder = settings_to_pass_on(), None
        common = (self._logs, settings, folder, self._timeouts.stall / 3)
        watcher.start()
        self._on_all("prepare", [(info, self._actors.publisher(info.rank), *common) for info in infos])
        self.prepared.set()
        self._on_all("join", [()] * self.size, self._timeouts.probe)

    @contextmanager
    def _turn(self, ranks: Collection[int]) -> Iterator[None]:
        """Keeps other calls off these ranks, since peers must get theirs in the same order."""
        with ExitStack() as held:
            for rank in sorted(ranks):
                held.enter_context(self._calling[rank])
            yield

    def _on_all(
        self, step: str, arguments: Sequence[tuple[Any, ...]], limit: float | None = None
    ) -> list[Any]:
        """Runs a step of the start on the first ranks, as many as there are arguments."""
        return self._on_ranks(step, dict(enumerate(arguments)), limit)

    def _on_ranks(
        self, step: str, arguments: dict[int, tuple[Any, ...]], limit: float | None = None
    ) -> list[Any]:
        """Runs a step of `Rank` on each of these ranks."""
        self._check(arguments)
        pending = {}
        for rank, args in arguments.items():
            self._monitor_of(rank).begin_call(rank, args[0] if step == "call" else 0)
            pending[self._actors.handles[rank].attempt.remote(step, *args)] = rank
        values: dict[int, Any] = dict.fromkeys(arguments)
        faults: dict[int, Crash | Fault] = {}
        deadline = time.monotonic() + (limit or float("inf"))
        while pending and time.monotonic() < deadline:
            self._check()
            for rank, answer in self._answers(pending):
                if isinstance(answer, Reply):
                    values[rank] = answer.value
                    self._monitor_of(rank).end_call(rank, answer.done, answer.tokens)
                else:
                    faults[rank] = answer
                    self._monitor_of(rank).end_call(rank, 0, 0)
            if faults or self._failure_of(pending.values()):
                deadline = min(deadline, time.monotonic() + PEER_GRACE_SECONDS)
        if not faults and not pending:
            return list(values.values())
        failure = self._failure_of(arguments) or (
            self._first_cause(faults) if faults else _timed_out(step, sorted(pending.values()), limit)
        )
        # Dead or out of step, so no further call to them can work.
        if lost := [*pending.values(), *(rank for rank, each in faults.items() if isinstance(each, Fault))]:
            self._fail(failure, min(lost))
        raise failure

    def _answers(self, pending: dict[Any, int]) -> Iterator[tuple[int, Reply | Crash | Fault]]:
        import ray

        for reference in ray.wait(list(pending), timeout=POLL_SECONDS)[0]:
            rank = pending.pop(reference)
            try:
                yield rank, ray.get(reference)
            except ray.exceptions.RayTaskError as problem:
                yield rank, Crash(time.time(), str(problem), None)
            except ray.exceptions.RayError as problem:
                yield rank, Fault("worker-died", str(problem), rank=rank)

    def _first_cause(self, faults: dict[int, Crash | Fault]) -> RunFailure:
        rank, fault = min(faults.items(), key=lambda item: getattr(item[1], "time", 0))
        if isinstance(fault, Fault):
            return self._diagnose(fault)
        return fault.explained or self._diagnose(Fault("exception", fault.text, rank=rank))

    def _diagnose(self, fault: Fault) -> RunFailure:
        died_here = fault.kind == "worker-died" and self._actors.is_here(fault.rank or 0)
        if died_here and out_of_memory_kills() > self._kills[0]:
            fault = replace(fault, text="The kernel's oom_kill count rose as the worker died.")
        phase = self._monitor_of(fault.rank or 0).progress.phase
        return diagnose(replace(fault, phase=phase.name, step=phase.step), self._config)

    def _watch(self) -> None:
        import ray

        unreachable, before = 0.0, time.monotonic()
        with self.failing():
            while not self._closed.wait(POLL_SECONDS) and self.failure is None:
                try:
                    beats = self._actors.read_beats()
                except ray.exceptions.RayError as problem:
                    beats, reason = None, str(problem)
                # A longer gap means that this process was suspended, and perhaps its workers with it.
                seconds, before = min(time.monotonic() - before, 4), time.monotonic()
                unreachable = 0 if beats else unreachable + seconds
                if unreachable > self._timeouts.silence:
                    raise _ray_lost(self._progress.phase.name, reason)
                if beats:
                    self._kills.append(out_of_memory_kills())
                    for monitor in self._monitors:
                        monitor.observe(beats, seconds)
                        if self._failure_of(monitor.ranks):
                            continue
                        if fault := monitor.find_fault(self._actors.state_of):
                            self._fail(self._diagnose(fault), fault.rank or 0)

    def _monitor_of(self, rank: int) -> Monitor:
        return self._monitors[rank >= self._config.trainers]

    def _fail(self, failure: RunFailure, rank: int = 0) -> None:
        if rank < self._config.trainers:
            self.failure = self.failure or failure
        else:
            self._samplers_failure = self._samplers_failure or failure

    def _failure_of(self, ranks: Collection[int]) -> RunFailure | None:
        has_sampler = any(rank >= self._config.trainers for rank in ranks)
        return self.failure or (self._samplers_failure if has_sampler else None)

    def _check(self, ranks: Collection[int] = ()) -> None:
        if failure := self._failure_of(ranks):
            raise failure
        if self._closed.is_set():
            raise GroupClosed


def _timed_out(step: str, ranks: list[int], seconds: float | None) -> RunFailure:
    who = name_ranks(ranks)
    if step == "join":
        return RunFailure(
            "probe-timeout",
            f"The workers could not reach each other: a trial all-reduce on {who} had not finished after "
            f"{seconds:g} s. Between nodes, check the firewall, NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME; "
            "on one machine, try NCCL_P2P_DISABLE=1. NCCL_DEBUG=INFO puts more in the log.",
        )
    return RunFailure(
        "worker-start-timeout",
        f"Ray had not started the process of {who} after {seconds:g} s. Ray's own logs say why.",
    )


def _ray_lost(phase: str, reason: str) -> RunFailure:
    message = f"Ray stopped answering in the {phase} phase: its head process died, or can't be reached."
    return RunFailure(RAY_LOST, message, details=reason)
