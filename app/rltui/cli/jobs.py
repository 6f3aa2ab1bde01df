"""What `generate` and `eval` share: their arguments, and following the driver."""

from __future__ import annotations

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rltui.cli.launching import checking
from rltui.cli.options import add_host, add_json, add_overrides, add_step, host_of
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.console.watching import StopSignals, follow, patiently
from rltui.drawing.glyphs import SEVERITY, phase_words
from rltui.hosts.base import Host, address_of
from rltui.hosts.connect import locate_runs
from rltui.text import command_line, format_duration, plain
from rltui_engine.config.loading import Draft, find_config, load_config
from rltui_engine.files import replace_file
from rltui_engine.findings import Refusal, error
from rltui_engine.launch.inference import InferenceOptions, StartedJob
from rltui_engine.records import encode
from rltui_engine.runs.events import AlertEvent, EvalEvent, Event, Metrics, PhaseEvent, RowsEvent
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.samples import read_samples
from rltui_engine.runs.state import RunState

LINE_EVERY_SECONDS = 30  # without a terminal


def add_job_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG|RUN", help="a preset, a YAML file, a run, or HOST:NAME")
    add_overrides(parser)
    add_step(parser)
    parser.add_argument("--gpus", metavar="0,1", help="use only these GPUs")
    add_host(parser)
    add_json(parser)


def subject_of(args: Namespace) -> tuple[Host, Draft | str]:
    """A config with its overrides, or the name of a run: a file, then a preset, then a run."""
    host, text = host_of(args), args.config
    if find_config(text) or "/" in text.rpartition(":")[2] or text.endswith((".yaml", ".yml")):
        return host, load_config(text, args.overrides)
    try:
        return locate_runs([text], host, args.remote_command)[0]
    except Refusal as refusal:
        if refusal.findings[0].code != "run-not-found" or ":" in text:
            raise
        raise Refusal(*load_config(text).findings, *refusal.findings) from None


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


def run_job(
    host: Host, source: Draft | str, options: InferenceOptions, args: Namespace, samples: Path | None = None
) -> tuple[Exit, StartedJob, JobProgress]:
    """Runs a job, with its progress and any failure on stderr. The caller reports a success or a stop.

    An eval's samples are copied to `samples` before the job's folder goes.
    """
    job = checking(host, "the config", lambda: host.start_inference(source, args.overrides, options))
    progress, logs = JobProgress(job.samples), address_of(host, job.logs)
    with StopSignals() as signals, Printer(sys.stderr) as status:
        status.print_findings(job.findings)
        if job.rows_done:
            status.print(f"Going on from row {job.rows_done + 1:,}.")
        state = _follow(host, job, progress, status, signals)
    if failure := state.failure:
        print_error(failure.code, f"{failure.message}\nThe logs are in {logs}.", args, failure.fix)
        return Exit.FAILED, job, progress
    if samples and state.eval_samples:
        [path] = state.eval_samples.values()
        replace_file(samples, "".join(encode(each) + "\n" for each in read_samples(host, job.name, path)))
    if progress.metrics.get("reward/missing"):
        print(f"The samples that were left out are in {plain(logs)}/driver.log.", file=sys.stderr)
    else:
        with suppress(Refusal):  # a folder that stays is deleted after a week
            host.remove(job.name)
    return Exit.DONE if state.status == "completed" else Exit.INTERRUPTED, job, progress


def _follow(
    host: Host, job: StartedJob, progress: JobProgress, status: Printer, signals: StopSignals
) -> RunState:
    """Shows a job's progress until it ends. A generation finishes its chunk at the first Ctrl-C."""

    def stop(again: bool) -> None:
        now = again or job.output is None
        patiently(lambda: host.stop(job.name, now), host.name, status.print)
        status.print("Stopping." if now else "Finishing the rows in hand. Ctrl-C again stops now.")

    state, printed, printed_at = RunState(), "", 0.0
    for events in follow(Follower(host, job.name), status.print, host.name, signals, stop):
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
