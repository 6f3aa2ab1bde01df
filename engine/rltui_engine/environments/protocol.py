"""What an episode asks of the process that holds the tools and its environment."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

# The model's faults, and then the tool's.
ErrorKind = Literal["unknown", "arguments", "exception", "timeout", "crash"]
HOOKS = ("reset", "respond", "get_reward", "close")  # the public methods that are no tools


class ToolResult(NamedTuple):
    text: str  # for the model
    error: ErrorKind | None = None


class Request(NamedTuple):
    name: str  # of a tool, a hook, or a reward that takes `environments`
    arguments: Any = None
    instance: int | None = None  # None for a tool that is a function
