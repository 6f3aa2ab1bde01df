"""Runs the tools and the episodes' environments, in processes that can be killed."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from concurrent import futures
from contextlib import ExitStack, asynccontextmanager, closing

from rltui_engine.config.schema import Config
from rltui_engine.environments.health import Health, loading
from rltui_engine.environments.seated import SeatedEnvironment
from rltui_engine.environments.session import Session
from rltui_engine.environments.toolbox import Toolbox
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.samples import Prompt
from rltui_engine.usercode.pool import CannotStart, ProcessPool, most_processes
from rltui_engine.usercode.prints import Prints
from rltui_engine.usercode.protocol import Callee, CallFailure

_HANDLERS = "rltui_engine.environments.handlers"


class EnvironmentPool:
    """With no tools and no factory it starts no process, and its sessions have nothing to say."""

    def __init__(self, config: Config, toolbox: Toolbox, rewards: RewardPool | None = None) -> None:
        self.config, self.toolbox, self.rewards = config, toolbox, rewards
        settings = config.environment
        binders = rewards.binders() if rewards and settings.factory else []
        self.binders = [binder for binder in binders if binder.takes_environments]
        episodes = config.train.prompts_per_step * config.rollout.group_size
        self.health = {kind: Health(kind, episodes) for kind in ("call", "reset", "respond")}
        self._open: set[SeatedEnvironment] = set()
        self._ending = ExitStack()
        if settings.is_set:
            with ExitStack() as starting:
                self.processes = self._start(starting)
                self._ending = starting.pop_all()

    def _start(self, ending: ExitStack) -> ProcessPool:
        settings = self.config.environment
        callees = [Callee(f"{_HANDLERS}:Tools", settings, settings.timeout_seconds)] + [
            Callee(f"{_HANDLERS}:RewardWithEnvironments", entry, entry.timeout_seconds, entry.concurrency)
            for entry in (binder.entry for binder in self.binders)
        ]
        output = ending.enter_context(closing(Prints("tools"))).descriptor
        processes = ProcessPool(callees, most=most_processes(self.config.cluster.device), output=output)
        ending.callback(processes.close)
        with loading():
            for signature in processes.signatures.result():
                if isinstance(signature, CallFailure):
                    raise CannotStart(signature)
        return processes

    def __enter__(self) -> EnvironmentPool:
        return self

    def __exit__(self, *_: object) -> None:
        """Closes the environments of episodes that were cut short, each within the time limit."""
        with self._ending:
            left = list(self._open)
            for environment in left:
                environment.close()
            futures.wait([environment.closed for environment in left])

    @asynccontextmanager
    async def session(self, prompt: Prompt) -> AsyncIterator[Session]:
        """One episode's. Its environment is closed however this ends."""
        if not self.config.environment.factory:
            yield Session(self, prompt, None)
            return
        self._open.add(environment := SeatedEnvironment(self.processes))
        environment.closed.add_done_callback(lambda _: self._open.discard(environment))
        try:
            yield Session(self, prompt, environment)
        finally:
            environment.close()
        await asyncio.wrap_future(environment.closed)
