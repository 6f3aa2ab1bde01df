"""What a trial has found so far, folded from its job's events, in words that are safe to publish."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import msgspec

from rltui_engine.findings import Finding, error
from rltui_engine.runs.events import AlertEvent, Event, FinishedEvent, PhaseEvent, RehearsalEvent, StageEvent

TIMED_OUT = "stage-timeout"
_UNEXPLAINED = (TIMED_OUT, "worker-error", "driver-error")


class StageRule(NamedTuple):
    seconds: float  # its time limit
    way_out: str  # for a failure that has no diagnosis of its own


_OTHER_SAMPLER = "rollout.backend=transformers does without vLLM."
_PEERS = "With several GPUs, set NCCL_P2P_DISABLE=1, and see that /dev/shm has a few GiB free."
_SAMPLING = f"Try rollout.vllm_args.enforce_eager=true and rollout.tensor_parallel=1. {_OTHER_SAMPLER}"
_FOLDER = "Point checkpoint.dir at a folder that every worker can write and read."
# The stages of a rehearsal that depend on the model's size have no limit.
STAGES = {
    "ray": StageRule(300, "Imports from a network disk can be this slow: install rltui on a local one."),
    "collective": StageRule(150, f"{_PEERS} NCCL_DEBUG=INFO puts more in the logs."),
    "vllm": StageRule(600, f"vLLM compiles when it starts, with a C compiler and Python.h. {_SAMPLING}"),
    "trainer": StageRule(180, f"{_PEERS} cluster.workers=1 tells whether the link is to blame."),
    "sync": StageRule(120, f"{_PEERS} {_OTHER_SAMPLER}"),
    "generate": StageRule(180, _SAMPLING),
    "sleep and wake": StageRule(120, f"Another program may have taken the GPU meanwhile. {_OTHER_SAMPLER}"),
    "agreement": StageRule(120, _SAMPLING),
    "checkpoint": StageRule(120, _FOLDER),
    "resume": StageRule(120, _FOLDER),
}


class Stage(msgspec.Struct):
    name: str
    ok: bool | None  # None if it doesn't apply
    seconds: float
    detail: str


class Rehearsal(msgspec.Struct):
    """What a config's fullest step took. A peak is that of the fullest device."""

    peak_gib: dict[str, float]
    step_seconds: float
    rollout_gap: float | None


class TrialState(msgspec.Struct):
    stages: list[Stage] = []  # those that are over
    running: StageEvent | None = None
    phase: PhaseEvent | None = None
    rehearsal: Rehearsal | None = None
    warnings: list[Finding] = []
    failure: Finding | None = None
    fix: list[str] | None = None  # not yet tried
    ended: bool = False
    logs: str = ""  # their folder, which stays after a failure
    split: list[str] | None = None  # overrides that give each worker a role; empty if that can't be done


def fold_trial(events: Iterable[Event]) -> TrialState:
    state = TrialState()
    for event in events:
        match event:
            case StageEvent(status="running"):
                state.running = event
            case StageEvent():
                _end_stage(state, event.time, event.status == "passed" or None, event.detail)
            case PhaseEvent():
                state.phase = event
            case RehearsalEvent():
                state.rehearsal = Rehearsal(event.peak_gib, event.step_seconds, event.rollout_gap)
            case AlertEvent():
                state.warnings.append(replace(event.finding, message=without_secrets(event.message)))
            case FinishedEvent(status="failed" | "stopped"):
                _fail(state, event)
    return state


def _end_stage(state: TrialState, time: float, ok: bool | None, detail: str) -> None:
    # Without a stage, the driver ended before it got to the first.
    began = state.running or StageEvent("ray", "running", time=time)
    state.stages.append(Stage(began.name, ok, round(time - began.time, 1), detail))
    state.running = None


def _fail(state: TrialState, event: FinishedEvent) -> None:
    message = event.message or "A signal stopped the trial."
    if event.code in _UNEXPLAINED and state.running and state.running.name in STAGES:
        message = f"{message.rstrip('.')}. {STAGES[state.running.name].way_out}"
    state.failure, state.fix = error(event.code or "stopped", without_secrets(message)), event.fix or None
    _end_stage(state, event.time, False, state.failure.message)


def without_secrets(text: str) -> str:
    """Leaves out the values of variables such as HF_TOKEN, the login of a URL, and the home folder."""
    for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        if len(value) >= 6 and re.search("TOKEN(?!IZER)|KEY|SECRET|PASSW|CREDENTIAL", name.upper()):
            text = text.replace(value, f"${name}")
    home = os.path.expanduser("~").rstrip("/")
    text = re.sub(rf"(?<![\w/]){re.escape(home)}(?=/)", "~", text) if home else text
    return re.sub(r"(?<=://)[^/\s]+@", "", text)
