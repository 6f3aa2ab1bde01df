"""rltui eval: scores a model on data.eval, or saved responses with no model."""

from __future__ import annotations

import json
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from rltui.cli.jobs import add_job_arguments, print_error, run_job, subject_of
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.drawing.glyphs import SEVERITY
from rltui.drawing.table import cells, table
from rltui.hosts.base import Host
from rltui.text import format_number, format_share, one_line, plain, plural, tail
from rltui_engine.config.loading import Draft
from rltui_engine.findings import refuse
from rltui_engine.jobs.saved import Example
from rltui_engine.launch.inference import InferenceOptions
from rltui_engine.rewards.answers import marked_answer
from rltui_engine.rewards.metrics import source_metric, sources_among
from rltui_engine.runs.estimates import error_name
from rltui_engine.runs.events import Metrics

ANSWER_WIDTH = 16


def add_arguments(parser: ArgumentParser) -> None:
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--samples", metavar="FILE", help="keep every response and its rewards, as JSON Lines")
    files.add_argument(
        "--responses",
        metavar="FILE",
        help="score this file's `response` or `responses` column, with no model",
    )
    add_job_arguments(parser)


def run(args: Namespace) -> int:
    if args.responses is not None and (args.step is not None or args.gpus is not None):
        raise refuse("usage", "--responses loads no model, so it goes with neither --step nor --gpus.")
    evaluate = _evaluate_model if args.responses is None else _evaluate_saved
    return evaluate(*subject_of(args), args)


def _evaluate_model(host: Host, source: Draft | str, args: Namespace) -> int:
    samples = Path(os.path.expanduser(args.samples)) if args.samples else None
    if samples and samples.exists():
        raise refuse("output-exists", f"{samples} exists. Delete it, or give --samples another name.")
    if samples and not os.access(samples.parent, os.W_OK):
        raise refuse("output-unwritable", f"Can't write in {samples.parent}. Give --samples another folder.")
    status, job, progress = run_job(host, source, InferenceOptions(args.step, args.gpus), args, samples)
    if status == Exit.INTERRUPTED:
        print_error("interrupted", "Stopped before the eval was complete.", args)
    elif status == Exit.DONE:
        _print_metrics(progress.metrics | {"dropped": job.dropped, "step": job.step}, job.title, args)
    return status


def _evaluate_saved(host: Host, source: Draft | str, args: Namespace) -> int:
    logger = logging.getLogger("rltui_engine")
    logger.setLevel(logging.INFO)
    try:
        with Printer(sys.stderr) as status:
            logger.addHandler(handler := _RewardLog(status))
            host.on_progress = status.show_status
            saved = host.score_responses(source, args.overrides, args.responses)
    finally:
        logger.removeHandler(handler)
    if saved.failure:
        print_error(saved.failure.code, saved.failure.message, args)
        return Exit.FAILED
    Printer(sys.stderr).print_findings(saved.findings)
    if saved.metrics["reward/mean"] is None:
        print_error("reward-failed", f"No response got a score: {saved.examples[0].problem}.", args)
        return Exit.FAILED
    if not args.json:
        _print_examples(saved.examples)
    _print_metrics(saved.metrics, args.responses, args)
    return Exit.DONE


class _RewardLog(logging.Handler):
    """Shows what the rewards print, and each sample that one failed on, with the traceback."""

    def __init__(self, status: Printer) -> None:
        super().__init__()
        self._status = status

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self._status.print(record.getMessage())
            return
        first, *traceback = plain(record.getMessage()).splitlines()
        self._status.print(
            *self._status.paragraph(first, SEVERITY["warning"]), *(f"  {line}" for line in traceback)
        )


def _print_examples(examples: list[Example]) -> None:
    out = Printer(sys.stdout)
    room = max(20, min(out.width, 110) - 28)
    rows = [cells(" reward", "answer".ljust(ANSWER_WIDTH), "response", ink="dim")]
    for each in examples:
        shown = tail(one_line(each.response[-room - 1 :]), room)  # a response ends with its answer
        expected = one_line(marked_answer(each.answer) or each.answer, ANSWER_WIDTH)
        rows.append(cells(format_number(each.reward), expected, shown))
    out.print(*table(rows, right=[0]), "")


def _print_metrics(metrics: Metrics, title: str, args: Namespace) -> None:
    if args.json:
        print(json.dumps(metrics))
        return
    out = Printer(sys.stdout)
    dropped = f" ({metrics['dropped']:,} more were dropped)" if metrics["dropped"] else ""
    out.print([(f"{title}: {plural(int(metrics['rows'] or 0), 'row')}{dropped}", "bold")])
    out.print(*table([cells(f"  {name}", text) for name, text in _metric_lines(metrics)]))
    if metrics["reward/stderr"] is not None:
        out.print([("  ± is one standard error, over prompts.", "dim")])


def _metric_lines(metrics: Metrics) -> Iterator[tuple[str, str]]:
    def with_error(name: str) -> str:
        spread = metrics[error_name(name)]
        return format_number(metrics[name]) + ("" if spread is None else f" ± {format_number(spread)}")

    yield "reward", with_error("reward/mean")
    for name, value in metrics.items():
        if name.startswith("reward/by/"):
            yield f"  {one_line(name.removeprefix('reward/by/'), 40)}", format_number(value)
        elif name.startswith("pass@") and "/" not in name:
            yield name, with_error(name)
    sources = sources_among(metrics)
    for source in sources if len(sources) > 1 else ():
        yield f"on {one_line(source, 40)}", with_error(source_metric(source))
    if metrics["reward/missing"]:
        yield "left out", f"{format_share(metrics['reward/missing'])} of responses"
    if "response/tokens" in metrics:
        cut = format_share(metrics["response/truncated"])
        yield "length", f"{format_number(metrics['response/tokens'])} tokens on average; {cut} cut off"
