"""What the tools and the environment offer, as learnt from their code."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from rltui_engine.config.schema import Config
from rltui_engine.findings import Finding, Refusal, error, has_errors
from rltui_engine.usercode.pool import CannotStart, ProcessPool
from rltui_engine.usercode.protocol import Callee, CallFailure

_SCHEMA_SECONDS = 30.0  # to import transformers, on top of the time to make an environment


@dataclass(frozen=True)
class Toolbox:
    schemas: list[dict[str, Any]] = field(default_factory=list)  # as chat templates take them
    methods: tuple[str, ...] = ()  # the tools that are the environment's
    responds: bool = False
    has_reward: bool = False

    @property
    def names(self) -> list[str]:
        return [schema["function"]["name"] for schema in self.schemas]


def read_toolbox(config: Config) -> Toolbox:
    toolbox, findings = examine(config)
    if has_errors(findings):
        raise Refusal(*findings)
    return toolbox


def examine(config: Config) -> tuple[Toolbox, list[Finding]]:
    """In a process of its own, so that those which play episodes need not hold transformers."""
    settings = config.environment
    if not settings.is_set:
        return Toolbox(), []
    seconds = settings.timeout_seconds + _SCHEMA_SECONDS
    with closing(
        ProcessPool([Callee("rltui_engine.environments.handlers:Describer", settings, seconds)])
    ) as pool:
        try:
            reply = pool.submit(0, lambda: None).result()
        except CannotStart as problem:
            reply = problem.failure
    if isinstance(reply, CallFailure):
        keys = [key for key in ("environment.factory", "environment.tools") if config.get(key)]
        return Toolbox(), [
            error("environment-unloadable", f"Loading {' and '.join(keys)} {reply.summary}.", *keys)
        ]
    return reply
