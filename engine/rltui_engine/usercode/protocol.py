"""What a process for users' code and its parent say to each other. Kept light: both import it."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

# "lost": the call was not to blame, but the process that held its seat has ended.
FailureKind = Literal["exception", "timeout", "crash", "lost", "value", "count"]


class Signature(NamedTuple):
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    takes_any: bool = False  # has **kwargs
    is_async: bool = False
    settings: tuple[str, ...] = ()  # the args that it took as it loaded, which no call gets again

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional


class Handler:
    """What a process calls. It loads the user's code as it is built, and turns a request into a reply."""

    signature = Signature()

    def __call__(self, request: Any) -> Any:
        """May return an awaitable. What it raises becomes a `CallFailure`."""
        raise NotImplementedError

    def secrets(self, request: Any) -> Any:
        """Values whose keys and passwords a failure must not quote."""


class Callee(NamedTuple):
    """A `Handler`, as the parent knows it, which needn't import it."""

    handler: str  # package.module:Class
    setup: Any  # what the class is built with
    timeout_seconds: float
    concurrency: int | None = None  # its most calls in flight; with it, a plain handler is called in threads

    def overlaps(self, signature: Signature) -> bool:
        """Whether its calls may share a process with others."""
        return signature.is_async or self.concurrency is not None


class CallFailure(NamedTuple):
    kind: FailureKind
    summary: str  # completes "The reward NAME …"
    traceback: str = ""
    exception: str = ""  # its type and text, without its place


class Unusable(Exception):
    """Its text completes "The reward NAME …"."""


class Answer(NamedTuple):
    number: int  # the call's
    reply: Any
    # Of a call that had the process to itself:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    is_saturated: bool = False  # the calls that share the process keep each other waiting
