"""What one episode may ask of the tools and of its environment."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rltui_engine.environments.health import Health, loading
from rltui_engine.environments.protocol import Request, ToolResult
from rltui_engine.environments.seated import SeatedEnvironment
from rltui_engine.rewards.protocol import ENVIRONMENT_REWARD, Result
from rltui_engine.samples import Episode, Group, Prompt
from rltui_engine.usercode.protocol import CallFailure

if TYPE_CHECKING:
    from rltui_engine.environments.pool import EnvironmentPool


class EpisodeFailed(Exception):
    """The episode can't go on, and is left out. Its text says why."""


@dataclass(frozen=True)
class Session:
    pool: EnvironmentPool
    prompt: Prompt
    environment: SeatedEnvironment | None

    async def reset(self) -> str:
        """Makes the episode's environment, and gives its text for the prompt."""
        return await self._hook("reset", self.prompt.row) if self.environment else ""

    async def respond(self, message: str) -> str | None:
        """The answer to a turn with no call. None ends the episode."""
        return await self._hook("respond", message) if self.pool.toolbox.responds else None

    async def call(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Every fault of the model or of the tool comes back as a short message for the model."""
        toolbox = self.pool.toolbox
        if name not in toolbox.names:
            known = f" The tools are: {', '.join(toolbox.names)}." if toolbox.names else ""
            return ToolResult(f"Error: there is no tool {name[:80]!r}.{known}", "unknown")
        try:
            pickle.dumps(arguments)
        except RecursionError:  # JSON can be read to a greater depth than can be sent
            return ToolResult("Error: the arguments are nested too deeply.", "arguments")
        if self.environment and name in toolbox.methods:
            asked = self.environment.ask(name, arguments)
        else:
            asked = _in_pool(self.pool, Request(name, arguments))
        reply = await self._watched(asked, self.pool.health["call"], f"the tool {name}")
        if not isinstance(reply, CallFailure):
            return reply
        if reply.kind == "lost":
            raise EpisodeFailed(f"the environment {reply.summary}")
        if reply.kind == "timeout":
            seconds = self.pool.config.environment.timeout_seconds
            return ToolResult(f"Error: {name} took more than {seconds:g} s, and was ended.", "timeout")
        if reply.kind == "crash":
            return ToolResult(f"Error: {name} crashed.", "crash")
        return ToolResult(f"Error: {reply.exception}", "exception")

    async def judge(self, episode: Episode, step: int) -> None:
        """Gets the rewards that need the environment, for `RewardPool.score` to add to the others."""
        if self.environment and self.pool.rewards:
            with loading():
                self.pool.rewards.from_environment[episode] = await self.results(episode, step)

    async def results(self, episode: Episode, step: int) -> dict[str, Result]:
        assert self.environment
        replies = {}
        if self.pool.toolbox.has_reward:
            replies[ENVIRONMENT_REWARD] = await self.environment.ask("get_reward")
        for callee, binder in enumerate(self.pool.binders, 1):
            call = binder.call([Group(self.prompt, [episode])], step)
            replies[binder.entry.name] = await self.environment.ask(binder.entry.name, call, callee)
        return {
            name: Result(None, {}, reply) if isinstance(reply, CallFailure) else reply[0]
            for name, reply in replies.items()
        }

    async def _hook(self, name: str, argument: Any) -> Any:
        assert self.environment
        subject = f"the environment's {name}()"
        reply = await self._watched(self.environment.ask(name, argument), self.pool.health[name], subject)
        if isinstance(reply, CallFailure):
            raise EpisodeFailed(f"{'the environment' if reply.kind == 'lost' else subject} {reply.summary}")
        return reply

    async def _watched(self, asked: Awaitable[Any], health: Health, subject: str) -> Any:
        with loading(), health.outcomes.call() as outcomes:
            reply = await asked
            if not (isinstance(reply, ToolResult) and reply.error):  # bad arguments say nothing of the tool
                outcomes.append((subject, self.prompt, reply if isinstance(reply, CallFailure) else None))
        return reply


async def _in_pool(pool: EnvironmentPool, request: Request) -> Any:
    return await asyncio.wrap_future(pool.processes.submit(0, lambda: request))
