"""Starting, reading and ending a trial, which is a job of the ordinary driver."""

from __future__ import annotations

import shutil
import time
from dataclasses import replace

from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import ResolvedConfig
from rltui_engine.findings import Refusal, refuse
from rltui_engine.home import cache_folder, rltui_home
from rltui_engine.launch.lifecycle import EXIT_SECONDS, request_stop, start_job
from rltui_engine.machine.hardware import detect_hardware
from rltui_engine.models.random_model import write_random_model
from rltui_engine.preflight.check import check_with
from rltui_engine.preflight.facts import Facts, gather_facts
from rltui_engine.runs.folder import RunFolder, check_name
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.info import TrialJob, TrialKind
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.trial import TrialState, fold_trial, without_secrets

TINY_RUN = {
    "data.train": ["builtin:last_word"],
    "data.max_prompt_tokens": 256,
    "reward.functions": ["length"],
    "rollout.group_size": 4,
    "rollout.max_response_tokens": 16,
    "train.prompts_per_step": 4,
    "train.lr": 1e-3,  # one step takes the weights far beyond rollout.max_gap
    "train.offload": "between_phases",  # as a model that fills its GPUs needs
}


def start_trial(draft: Draft, kind: TrialKind, gpus: str | None = None) -> str:
    """Checks the draft, and returns the job's name. For the machine's trial, it holds only overrides."""
    hardware = detect_hardware(gpus)
    if kind == "machine":
        write_random_model(model := cache_folder() / "trial-model")
        draft = replace(draft, values=TINY_RUN | {"model.name": str(model)} | draft.values)

    def gather(draft: Draft) -> Facts:
        """Leaves the checkpoint folder to the stage that writes in it."""
        facts = gather_facts(draft, hardware)
        return replace(facts, findings=tuple(f for f in facts.findings if f.code != "folder-unwritable"))

    report = check_with(draft, gather)
    if not report.ok or report.config is None:
        raise Refusal(*(each for each in report.findings if each.severity == "error"), fix=report.fix)
    return start_job(report.config, TrialJob(kind), gpus).name


def read_trial(name: str) -> TrialState:
    folder = _folder(name)
    folder.lock.touch()  # tells the driver that somebody is watching
    return _state(folder)


def end_trial(name: str) -> None:
    """Stops it if it is live, and leaves nothing of it but the logs of a failure."""
    folder = _folder(name)
    has_failed = _state(folder).failure is not None
    request_stop(folder, now=True)
    deadline = time.monotonic() + EXIT_SECONDS
    while folder.is_live() and time.monotonic() < deadline:
        time.sleep(0.05)
    if not has_failed:
        shutil.rmtree(folder.path, ignore_errors=True)


def _state(folder: RunFolder) -> TrialState:
    follower, events = Follower(FolderSource(folder), folder.name), []
    while not follower.caught_up:
        events += follower.poll()
    state = fold_trial(events)
    state.ended, state.logs = follower.ended, without_secrets(str(folder.logs))
    state.split = _split(folder.config().resolved()) if state.ended else None
    return state


def _split(config: ResolvedConfig) -> list[str]:
    if config.rollout.workers or config.cluster.workers < 2:
        return []
    per_role = ("train.shard_size", "train.offload", "rollout.tensor_parallel")
    return [f"rollout.workers={config.cluster.workers // 2}", *(f"{key}=auto" for key in per_role)]


def _folder(name: str) -> RunFolder:
    check_name(name)
    folder = RunFolder(rltui_home() / "jobs" / name)
    if not isinstance(folder.info().job, TrialJob):
        raise refuse("trial-not-found", f"The folder of the trial, {folder.path}, is gone. Start it again.")
    return folder
