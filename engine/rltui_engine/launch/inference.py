"""Checks and starts `generate` and `eval`, on the machine that has the model."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rltui_engine.config.loading import Draft
from rltui_engine.data.dataset import Dataset
from rltui_engine.findings import Finding, Refusal, error, has_errors, refuse
from rltui_engine.jobs.exchange import load_prompts
from rltui_engine.jobs.journal import Journal, basis_of
from rltui_engine.jobs.output import check_format
from rltui_engine.jobs.saved import SavedScores, score_saved
from rltui_engine.launch.lifecycle import start_job
from rltui_engine.launch.subject import Subject
from rltui_engine.machine.hardware import detect_hardware
from rltui_engine.preflight.check import check
from rltui_engine.preflight.wording import draft_findings
from rltui_engine.runs.failure import RunFailure
from rltui_engine.runs.folder import JOB_PREFIX, RunFolder
from rltui_engine.runs.info import Step

NO_REWARDS: dict[str, object] = {"reward.functions": [], "reward.weights": [], "reward.args": {}}


@dataclass(frozen=True)
class InferenceOptions:
    step: Step | None = None
    gpus: str | None = None
    output: str | None = None  # None is an eval
    overwrite: bool = False


@dataclass(frozen=True)
class StartedJob:
    name: str  # a host's calls take it as they take a run's
    title: str
    step: int
    samples: int  # responses to each row
    rows: int
    dropped: int  # further rows, whose prompts are too long
    rows_done: int  # by an earlier generation that was stopped
    output: str | None
    logs: str
    findings: list[Finding]  # warnings


def start_inference(subject: Subject, options: InferenceOptions) -> StartedJob:
    output = None if options.output is None else Path(options.output).expanduser().absolute()
    if output:
        check_format(output)
    draft = subject.draft.with_values(NO_REWARDS) if output else _with_rewards(subject.draft)
    report = check(draft, detect_hardware(options.gpus), "generate")
    if not report.ok or (config := report.config) is None:
        raise Refusal(*report.findings, fix=report.fix)
    with ExitStack() as stack:
        job = stack.enter_context(subject.job(options.step))
        dataset, rows_done = load_prompts(config, "eval"), 0
        if output:
            job.output = str(output)
            _prepare(output, dataset, options.overwrite)
            with Journal(output, basis_of(config, dataset, job.checkpoint)) as journal:
                rows_done = journal.rows
        folder = start_job(config, job, options.gpus)
        threading.Thread(target=_hold_while_live, args=(folder, stack.pop_all()), daemon=True).start()
    return StartedJob(
        name=JOB_PREFIX + folder.name,
        title=f"{subject.run.name} at step {job.step}" if subject.run else str(config.model.name),
        step=job.step,
        samples=config.eval.samples,
        rows=len(dataset),
        dropped=dataset.dropped,
        rows_done=rows_done,
        output=job.output,
        logs=str(folder.logs),
        findings=[each for each in report.findings if each.severity == "warning"],
    )


def score_responses(draft: Draft, file: str, on_progress: Callable[[int, int], None]) -> SavedScores:
    """Needs no driver, since no model is loaded."""
    draft = draft.with_values({"environment.factory": None})  # saved responses have none to score them
    if has_errors(_with_rewards(draft).findings):
        raise Refusal(*draft_findings(draft))
    try:
        return score_saved(draft.config, file if "://" in file else os.path.expanduser(file), on_progress)
    except RunFailure as failure:
        return SavedScores({}, [], [], error(failure.code, failure.message))


def _with_rewards(draft: Draft) -> Draft:
    if draft.readable and not (draft.config.reward.functions or draft.config.environment.factory):
        message = "There is nothing to score with: set reward.functions to math, exact or file.py:function."
        raise Refusal(*draft_findings(draft), error("reward-missing", message, "reward.functions"))
    return draft


def _hold_while_live(folder: RunFolder, checkpoint: ExitStack) -> None:
    """The driver holds the checkpoint too, but only once Ray has started."""
    with checkpoint:
        while folder.is_live():
            time.sleep(1)


def _prepare(output: Path, dataset: Dataset, overwrite: bool) -> None:
    if output.is_dir():
        raise refuse("output-exists", f"{output} is a folder. --output names a file.")
    if output.exists():
        inputs = (part.table.name for source in dataset.sources for part in source.parts)
        if any(os.path.exists(name) and output.samefile(name) for name in inputs):
            raise refuse("output-is-input", f"{output} is the input. Choose another --output.", "data.eval")
        if not overwrite:
            raise refuse(
                "output-exists", f"{output} already exists. Choose another name, or add --overwrite."
            )
    output.parent.mkdir(parents=True, exist_ok=True)
