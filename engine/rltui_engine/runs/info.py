"""run.json: where a run came from, and each of its launches. docs/runs.md describes it for users."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from rltui_engine.findings import Finding, refuse
from rltui_engine.records import decode

FORMAT = 1
INPUTS_CHANGED = "inputs-changed"  # the code of a resume's finding, and of the alert that marks the curve
QUEUED = "queued"  # the phase, and the status, of a run that waits for its turn in a sweep

Fingerprints = dict[str, list[tuple[str, str]]]  # for each kind of input, its files' names and hashes


class LaunchInfo(msgspec.Struct):
    id: str | None = None  # chosen by a remote caller, so that a retry starts nothing
    time: float = 0.0
    offset: int | None = None  # where its events start
    host: str = ""
    gpus: str | None = None
    checkpoint_dir: str | None = None
    inode: int | None = None  # of the run's folder: a rename keeps it, and a copy has another
    versions: dict[str, str] = {}
    findings: list[Finding] = []
    inputs: Fingerprints = {}


class InferenceJob(msgspec.Struct, tag="inference"):
    """What `generate` or `eval` asks of a driver."""

    step: int = 0
    checkpoint: str | None = None  # None is the model as it is
    output: str | None = None  # None is an eval


TrialKind = Literal["machine", "config"]


class TrialJob(msgspec.Struct, tag="trial"):
    """What `doctor --trial` or `check --trial` asks of a driver."""

    kind: TrialKind


AnyJob = InferenceJob | TrialJob


Step = int | Literal["best"]  # picks a checkpoint


class RunInfo(msgspec.Struct):
    """From `description` to `memory`, it describes the newest launch."""

    format: int = FORMAT
    name: str = ""
    id: str = ""
    created: float = 0.0
    source: str = ""  # a preset or a file
    overrides: list[str] = []  # what was set on top of the source
    description: str = ""
    model: str | None = None
    algorithm: str = ""
    data: list[str] = []
    versions: dict[str, str] = {}
    hardware: dict[str, Any] | None = None  # these two as `rltui doctor` and `rltui check` print them
    memory: dict[str, Any] | None = None
    launches: list[LaunchInfo] = []
    job: AnyJob | None = None  # None is training
    pinned: bool = False  # whether its launch wrote the hub's commits into config.yaml
    parent: str | None = None  # the run that it was forked from, and the step
    forked_at: int | None = None
    sweep: str | None = None  # the name of the one that it belongs to

    @property
    def last_launch(self) -> LaunchInfo:
        return self.launches[-1] if self.launches else LaunchInfo()


class _Versioned(msgspec.Struct):
    format: Any = FORMAT


def require_format(data: bytes, known: int, subject: str, kind: str) -> None:
    """Refuses a record of a later format, whatever its other fields have become."""
    version = decode(data, _Versioned).format
    if not isinstance(version, int) or version > known:
        raise refuse(
            "newer-format",
            f"{subject} was written by a newer rltui ({kind} format {version}; this one reads up to "
            f"{known}). Upgrade rltui to use it.",
        )


def parse_info(run: str, data: bytes) -> RunInfo:
    """A missing or damaged file gives an empty record, since the events are enough to look at a run."""
    try:
        require_format(data, FORMAT, run, "run")
        return decode(data, RunInfo)
    except ValueError:
        return RunInfo()
