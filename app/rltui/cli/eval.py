"""rltui eval: scores a model on data.eval, or saved responses with no model."""

from __future__ import annotations

import json
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from rltui.cli.jobs import add_job_arguments, checked_config, follow_job, print_error
from rltui.console.exit_status import Exit
from rltui.console.printer import Printer
from rltui.drawing.glyphs import SEVERITY
from rltui.drawing.table import cells, table
from rltui.text import format_number, format_share, one_line, plain, plural, tail
from rltui_engine.config.schema import Config
from rltui_engine.data.columns import as_text
from rltui_engine.data.dataset import load_dataset
from rltui_engine.findings import Refusal, error, has_errors, refuse
from rltui_engine.jobs.saved import score_saved
from rltui_engine.launch.subject import Subject, find_subject
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.preflight.wording import draft_findings
from rltui_engine.rewards.answers import marked_answer
from rltui_engine.runs.events import Metrics
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Episode, Prompt

ANSWER_WIDTH = 16


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--responses",
        metavar="FILE",
        help="score this file's `response` or `responses` column, with no model",
    )
    add_job_arguments(parser)


def run(args: Namespace) -> int:
    subject = find_subject(args.config, args.overrides)
    draft = subject.draft
    if args.responses is not None:  # they were played with no environment that could score them
        draft = draft.with_values({"environment.factory": None})
    if draft.readable and not (draft.config.reward.functions or draft.config.environment.factory):
        message = "There is nothing to score with: set reward.functions to math, exact or file.py:function."
        raise Refusal(*draft_findings(draft), error("reward-missing", message, "reward.functions"))
    if args.responses is None:
        return _evaluate_model(subject, args)
    if args.step is not None or args.gpus is not None:
        raise refuse("usage", "--responses loads no model, so it goes with neither --step nor --gpus.")
    if has_errors(draft.findings):
        raise Refusal(*draft_findings(draft))
    return _evaluate_saved(draft.config, args)


def _evaluate_model(subject: Subject, args: Namespace) -> int:
    config = checked_config(subject.draft, args.gpus)
    with subject.job(args.step) as job:
        dropped = load_dataset(config, "eval", load_tokenizer(config.model)).dropped
        status, progress = follow_job(config, job, args)
    if status == Exit.INTERRUPTED:
        print_error("interrupted", "Stopped before the eval was complete.", args)
    elif status == Exit.DONE:
        title = f"{subject.run.name} at step {job.step}" if subject.run else config.model.name
        _print_metrics(progress.metrics | {"dropped": dropped, "step": job.step}, str(title), args)
    return status


def _evaluate_saved(config: Config, args: Namespace) -> int:
    file = args.responses if "://" in args.responses else os.path.expanduser(args.responses)
    logger = logging.getLogger("rltui_engine.rewards")
    logger.setLevel(logging.INFO)
    try:
        with Printer(sys.stderr) as status:
            logger.addHandler(handler := _RewardLog(status))
            saved = score_saved(
                config, file, lambda done, total: status.show_status(f"{done:,} of {total:,} rows")
            )
    except RunFailure as failure:
        print_error(failure.code, failure.message, args)
        return Exit.FAILED
    finally:
        logger.removeHandler(handler)
    Printer(sys.stderr).print_findings(saved.findings)
    if saved.metrics["reward/mean"] is None:
        print_error("reward-failed", f"No response got a score: {saved.examples[0][1].score.problem}.", args)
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


def _print_examples(examples: list[tuple[Prompt, Episode]]) -> None:
    out = Printer(sys.stdout)
    room = max(20, min(out.width, 110) - 28)
    rows = [cells(" reward", "answer".ljust(ANSWER_WIDTH), "response", ink="dim")]
    for prompt, episode in examples:
        answer = as_text(prompt.answer)
        shown = tail(one_line(episode.text[-room - 1 :]), room)  # a response ends with its answer
        expected = one_line(marked_answer(answer) or answer, ANSWER_WIDTH)
        rows.append(cells(format_number(episode.score.total), expected, shown))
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
    def with_error(name: str, error_name: str) -> str:
        spread = metrics[error_name]
        return format_number(metrics[name]) + ("" if spread is None else f" ± {format_number(spread)}")

    yield "reward", with_error("reward/mean", "reward/stderr")
    for name, value in metrics.items():
        if name.startswith("reward/by/"):
            yield f"  {one_line(name.removeprefix('reward/by/'), 40)}", format_number(value)
        elif name.startswith("pass@") and "/" not in name:
            yield name, with_error(name, f"{name}/stderr")
    if metrics["reward/missing"]:
        yield "left out", f"{format_share(metrics['reward/missing'])} of responses"
    if "response/tokens" in metrics:
        cut = format_share(metrics["response/truncated"])
        yield "length", f"{format_number(metrics['response/tokens'])} tokens on average; {cut} cut off"
