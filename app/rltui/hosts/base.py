"""Everything that a command or screen may ask of a machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from rltui_engine.findings import Refusal
from rltui_engine.machine.hardware import Hardware
from rltui_engine.runs.search import Found, Query
from rltui_engine.runs.summary import RunSummary
from rltui_engine.runs.trial import TrialState

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Purpose
    from rltui_engine.jobs.saved import SavedScores
    from rltui_engine.launch.combinations import Combination
    from rltui_engine.launch.inference import InferenceOptions, StartedJob
    from rltui_engine.launch.lifecycle import Launch
    from rltui_engine.launch.sweeping import Sweep
    from rltui_engine.preflight.facts import Facts
    from rltui_engine.runs.info import Step, TrialKind

LOCAL = "local"

Method = Callable[..., Any]
M = TypeVar("M", bound=Method)

POLLED: set[Method] = set()
UNINTERRUPTED: set[Method] = set()


def polled(call: M) -> M:
    """Marks a call that viewers repeat. It fails once after a lost link, so they can say "reconnecting"."""
    POLLED.add(call)
    return call


def uninterrupted(call: M) -> M:
    """Marks a call that the host finishes even if the viewer goes away: half of it is worse than none."""
    UNINTERRUPTED.add(call)
    return call


def address_of(host: Host, run: str) -> str:
    """What to type for RUN to reach this run again."""
    return run if host.name == LOCAL else f"{host.name}:{run}"


class LinkLost(Refusal):
    """The host can't be reached just now. The same call may work later."""


class LoginNeeded(LinkLost):
    """ssh has a question for the user, such as a password or a new host key: see `Host.log_in`."""


class HostCalls(Protocol):
    """The calls that cross SSH as they are. Both ends read these types, so import them at run time."""

    def hardware(self, gpus: str | None = None) -> Hardware: ...

    def doctor(self) -> dict[str, Any]: ...

    def runs(self) -> list[RunSummary]:
        """Every run, the newest first."""

    def find(self, run: str) -> str:
        """The name that a name, a unique prefix or `last` means. Other calls take that name."""

    @polled
    def is_live(self, run: str) -> bool: ...

    @polled
    def read(self, run: str, path: str, offset: int = 0, limit: int = 1 << 22) -> bytes:
        """Part of a file in the run's folder; empty if it isn't there. A negative offset is from the end."""

    def search(self, run: str, files: list[tuple[int, str]], query: Query, offset: int, whole: bool) -> Found:
        """The next groups that match, from a byte of the first of these steps' files. It answers soon."""

    def files(self, run: str, folder: str) -> dict[str, int]:
        """Sizes of the files in a folder of the run, by path from the run's folder."""

    def checkpoints(self, run: str) -> dict[int, float | None]:
        """The steps of the kept checkpoints, oldest first, each with its eval's mean reward if it has one."""

    @uninterrupted
    def stop(self, run: str, now: bool = False) -> None:
        """Asks the driver to stop, and returns without waiting."""

    @uninterrupted
    def remove(self, run: str) -> None: ...

    @polled
    def read_trial(self, name: str) -> TrialState:
        """A trial that nobody reads for two minutes ends."""

    @uninterrupted
    def end_trial(self, name: str) -> None:
        """Stops it if it is live, and removes it unless it has failed."""


class Host(HostCalls, Protocol):
    """This machine or an SSH host. Calls may block, come from any thread, and raise `Refusal`."""

    name: str  # "local", or the SSH alias
    # Hears, on the caller's thread, what a slow call is doing. It gets "" before ssh asks.
    on_progress: Callable[[str], None] | None

    def facts(self, draft: Draft, purpose: Purpose = "train", gpus: str | None = None) -> Facts:
        """The slow half of the check. `preflight.check.evaluate` is the quick half."""

    def launch(self, draft: Draft, name: str | None = None, gpus: str | None = None) -> Launch:
        """Checks the draft and starts a detached driver."""

    def resume(self, run: str, overrides: Sequence[str] = (), gpus: str | None = None) -> Launch: ...

    def launch_or_resume(self, draft: Draft, name: str, gpus: str | None = None) -> Launch:
        """Launches the run, resumes it with the draft's settings, or finds it complete."""

    def sweep(
        self,
        combinations: Sequence[Combination],
        name: str | None = None,
        gpus: str | None = None,
        go_on: bool = False,
    ) -> Sweep:
        """Checks them all, and then launches them to run in turn. `go_on` is as `launch_or_resume`."""

    def fork(
        self,
        run: str,
        overrides: Sequence[str] = (),
        step: Step | None = None,
        name: str | None = None,
        gpus: str | None = None,
    ) -> Launch:
        """Starts a new run from one of this run's checkpoints, by default the newest."""

    def export(self, run: str, output: str, step: Step | None = None, adapter: bool = False) -> str:
        """Writes a model folder on the host, and returns its path there."""

    def start_inference(
        self, source: Draft | str, overrides: Sequence[str], options: InferenceOptions
    ) -> StartedJob:
        """Checks a draft, or the run of that name with the overrides, and starts `generate` or `eval`.

        `read`, `is_live`, `stop` and `remove` take the job's name.
        """

    def score_responses(self, source: Draft | str, overrides: Sequence[str], file: str) -> SavedScores:
        """Scores the responses in a file on the host, with the rewards of such a draft or run."""

    def start_trial(self, draft: Draft, kind: TrialKind, gpus: str | None = None) -> str:
        """Checks the draft, starts a detached driver, and returns the trial's name."""

    def log_in(self) -> None:
        """Connects, letting ssh ask its questions on the terminal. Suspend the app around this call."""

    def close(self) -> None: ...
