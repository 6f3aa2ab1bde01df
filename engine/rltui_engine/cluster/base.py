"""What the engine needs from a group of workers, whoever runs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class WorkerGroup(Protocol):
    """Calls a method of the `Worker` of some ranks, or of all, and waits. A fault raises `RunFailure`.

    Calls may come from several threads. Those that share a rank take turns.
    """

    size: int

    def call(self, method: str, *args: Any, ranks: range | None = None) -> list[Any]:
        """The same arguments for each rank. Results are in rank order."""

    def scatter(
        self, method: str, arguments: Sequence[tuple[Any, ...]], ranks: range | None = None
    ) -> list[Any]:
        """One tuple of arguments for each rank."""


@dataclass
class Progress:
    """How far a worker has got in the phase. Its main thread writes this, and its heartbeat reads it."""

    done: int = 0
    tokens: int = 0
    kv_cache_used: float | None = None

    def advance(self, done: int = 0, tokens: int = 0) -> None:
        self.done += done
        self.tokens += tokens

    def reset(self) -> None:
        self.done = self.tokens = 0
        self.kv_cache_used = None
