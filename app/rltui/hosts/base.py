"""Everything that a command or screen may ask of a machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from rltui_engine.findings import Refusal

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Purpose
    from rltui_engine.launch.lifecycle import Launch
    from rltui_engine.machine.hardware import Hardware
    from rltui_engine.preflight.facts import Facts
    from rltui_engine.runs.summary import RunSummary

LOCAL = "local"


class LinkLost(Refusal):
    """The host can't be reached just now. The same call may work later."""


class LoginNeeded(LinkLost):
    """ssh has a question for the user, such as a password or a new host key: see `Host.log_in`."""


class Host(Protocol):
    """Calls may block, may come from any thread, and raise `Refusal` on bad input."""

    name: str  # "local", or the SSH alias

    def hardware(self, gpus: str | None = None) -> Hardware: ...

    def doctor(self) -> dict[str, Any]: ...

    def facts(self, draft: Draft, purpose: Purpose = "train", gpus: str | None = None) -> Facts:
        """The slow half of the check. `preflight.check.evaluate` is the quick half."""

    def launch(self, draft: Draft, name: str | None = None, gpus: str | None = None) -> Launch:
        """Checks the draft and starts a detached driver."""

    def resume(self, run: str, overrides: Sequence[str] = (), gpus: str | None = None) -> Launch: ...

    def runs(self) -> list[RunSummary]:
        """Newest first."""

    def find(self, run: str) -> str:
        """The name that a name, a unique prefix or `last` means. Other calls take that name."""

    def is_live(self, run: str) -> bool: ...

    def read(self, run: str, path: str, offset: int = 0, limit: int = 1 << 22) -> bytes:
        """Part of a file in the run's folder; empty if it isn't there. A negative offset is from the end."""

    def files(self, run: str, folder: str) -> dict[str, int]:
        """Sizes of the files in a folder of the run, by path from the run's folder."""

    def stop(self, run: str, now: bool = False) -> None:
        """Asks the driver to stop, and returns without waiting."""

    def remove(self, run: str) -> None: ...

    def export(self, run: str, output: str, step: int | None = None, adapter: bool = False) -> str:
        """Writes a model folder on the host, and returns its path there."""

    def on_progress(self, show: Callable[[str], None] | None) -> None:
        """`show` hears, on the caller's thread, what a slow call is doing. It gets "" before ssh asks."""

    def log_in(self) -> None:
        """Connects, letting ssh ask its questions on the terminal. Suspend the app around this call."""

    def close(self) -> None: ...
