"""What `generate` and `eval` share: their arguments, the check, and following the driver."""

from __future__ import annotations

import shutil
import sys
import time
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field

from rltui.cli.options import add_json, add_overrides, add_step
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.console.watching import StopSignals, follow
from rltui.drawing.glyphs import SEVERITY, phase_words
from rltui.text import command_line, format_duration, plain
from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import Config
from rltui_engine.findings import Refusal, error
from rltui_engine.launch.lifecycle import request_stop, start_job
from rltui_engine.machine.hardware import detect_hardware
from rltui_engine.preflight.check import check
from rltui_engine.records import encode
from rltui_engine.runs.events import AlertEvent, EvalEvent, Event, Metrics, PhaseEvent, RowsEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.info import InferenceJob
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.state import RunState

LINE_EVERY_SECONDS = 30  # without a terminal


def add_job_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG|RUN", help="a preset, a YAML file, or a run on this machine"
    )
    add_overrides(parser)
    add_step(parser)
    parser.add_argument("--gpus", metavar="0,1", help="use only these GPUs")
    add_json(parser)


def checked_config(draft: Draft, gpus: str | None) -> Config:
    report = check(draft, detect_hardware(gpus), "generate")
    if not report.ok or report.config is None:
        raise Refusal(*report.findings, fix=report.fix)
    Printer(sys.stderr).print_findings(each for each in report.findings if each.severity == "warning")
    return report.config


@dataclass
class JobProgress:
    """Folds a job's events into one line."""

    samples: int  # responses to each row
    rows: int = 0
    total: int = 0
    metrics: Metrics = field(default_factory=dict)
    _phase: str = ""
    _done: int = 0  # responses of the rows in hand
    _start: tuple[float, float] | None = None  # the time and the rows when generation began

    def apply(self, event: Event) -> None:
        if isinstance(event, RowsEvent):
            self.rows, self.total, self._done = event.done, event.total, 0
        elif isinstance(event, PhaseEvent):
            self._phase, self._done = event.name, event.done
            if self._start is None and event.name in ("generate", "eval"):
                self._start = (event.time, self.rows)
        elif isinstance(event, EvalEvent):
            self.metrics = event.metrics

    def line(self, now: float) -> str:
        if self._start is None:
            return phase_words("loading" if self._phase == "loading" else "starting").long.capitalize()
        rows = min(self.total, self.rows + self._done / self.samples)
        began, first = self._start
        text = f"{int(rows):,} of {self.total:,} rows"
        if first < rows < self.total:
            text += f", about {format_duration((now - began) * (self.total - rows) / (rows - first))} left"
        return text


def follow_job(config: Config, job: InferenceJob, args: Namespace) -> tuple[Exit, JobProgress]:
    """Runs a job, with its progress and any failure on stderr. The caller reports a success or a stop."""
    progress = JobProgress(config.eval.samples)
    with StopSignals() as signals, Printer(sys.stderr) as status:
        folder = start_job(config, job, args.gpus)
        state = _follow(folder, progress, status, signals, is_patient=job.output is not None)
    if failure := state.failure:
        print_error(failure.code, f"{failure.message}\nThe logs are in {folder.logs}.", args, failure.fix)
        return Exit.FAILED, progress
    if progress.metrics.get("reward/missing"):
        print(f"The samples that were left out are in {plain(folder.logs)}/driver.log.", file=sys.stderr)
    else:
        shutil.rmtree(folder.path, ignore_errors=True)
    return Exit.DONE if state.status == "completed" else Exit.INTERRUPTED, progress


def _follow(
    folder: RunFolder, progress: JobProgress, status: Printer, signals: StopSignals, is_patient: bool
) -> RunState:
    """Shows a job's progress until it ends. A patient job finishes its chunk at the first Ctrl-C."""

    def stop(again: bool) -> None:
        now = again or not is_patient
        request_stop(folder, now)
        status.print("Stopping." if now else "Finishing the rows in hand. Ctrl-C again stops now.")

    follower, state = Follower(FolderSource(folder), folder.name), RunState()
    printed, printed_at = "", 0.0
    for events in follow(follower, status.print, signals=signals, stop=stop):
        for event in events:
            state.apply(event)
            progress.apply(event)
            if isinstance(event, AlertEvent):
                status.print(*status.paragraph(event.message, SEVERITY["warning"]))
        status.show_status(line := progress.line(time.time()))
        if not status.is_terminal and line != printed and time.time() - printed_at > LINE_EVERY_SECONDS:
            status.print(line)
            printed, printed_at = line, time.time()
    return state


def print_error(code: str, message: str, args: Namespace, fix: list[str] | None = None) -> None:
    finding = error(code, message)
    if args.json:
        print(encode({"ok": False, "findings": [finding], "fix": fix}))
        return
    first, _, traceback = message.partition("\n")
    out = Printer(sys.stderr)
    out.print(*out.finding(error(code, first)), *(f"  {line}" for line in plain(traceback).splitlines()))
    if fix:
        out.print("", "Try:", f"  {command_line(*args.command_line[1:], *fix)}")
