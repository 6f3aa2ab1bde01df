"""rltui eval: scores a model on data.eval, or saved responses with no model."""

from __future__ import annotations

import json
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping

from rltui.cli.jobs import (
    DONE,
    FAILED,
    INTERRUPTED,
    add_job_arguments,
    checked_config,
    follow_job,
    print_error,
)
from rltui.console.status_line import StatusLine
from rltui.console.style import Style
from rltui.text import format_number, format_share, one_line, plain, plural
from rltui_engine.config.schema import Config
from rltui_engine.data.columns import as_text
from rltui_engine.data.dataset import load_dataset
from rltui_engine.findings import Refusal, error, has_errors, refuse
from rltui_engine.jobs.saved import score_saved
from rltui_engine.launch.subject import Subject, find_subject
from rltui_engine.models.tokenizer import load_tokenizer
from rltui_engine.preflight.wording import draft_findings
from rltui_engine.rewards.answers import marked_answer
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Episode, Prompt

Metrics = Mapping[str, float | None]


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
    if draft.readable and not draft.config.reward.functions:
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
    job = subject.job(args.step)
    dropped = load_dataset(config, "eval", load_tokenizer(config.model)).dropped
    ending = follow_job(config, job, args)
    if ending.status == INTERRUPTED:
        print_error("interrupted", "Stopped before the eval was complete.", args)
    elif ending.status == DONE:
        title = f"{subject.run.name} at step {job.step}" if subject.run else config.model.name
        _print_metrics(ending.metrics | {"dropped": dropped, "step": job.step}, str(title), args)
    return ending.status


def _evaluate_saved(config: Config, args: Namespace) -> int:
    file = args.responses if "://" in args.responses else os.path.expanduser(args.responses)
    logger = logging.getLogger("rltui_engine.rewards")
    try:
        with StatusLine(sys.stderr) as status:
            logger.addHandler(handler := _Warnings(status))
            saved = score_saved(config, file, lambda done, total: status.show(f"{done:,} of {total:,} rows"))
    except RunFailure as failure:
        print_error(failure.code, failure.message, args)
        return FAILED
    finally:
        logger.removeHandler(handler)
    Style(sys.stderr).print_findings(saved.findings)
    if saved.metrics["reward/mean"] is None:
        print_error("reward-failed", f"No response got a score: {saved.examples[0][1].score.problem}.", args)
        return FAILED
    if not args.json:
        print(*_example_lines(saved.examples, Style(sys.stdout)), "", sep="\n")
    _print_metrics(saved.metrics, args.responses, args)
    return DONE


class _Warnings(logging.Handler):
    """Shows each sample that a reward failed on, with the traceback."""

    def __init__(self, status: StatusLine) -> None:
        super().__init__(logging.WARNING)
        self._status = status

    def emit(self, record: logging.LogRecord) -> None:
        first, *traceback = plain(record.getMessage()).splitlines()
        glyph = self._status.style.paint("▲", "warning")
        self._status.print(self._status.style.wrap(first, f"{glyph} "), *(f"  {line}" for line in traceback))


def _example_lines(examples: list[tuple[Prompt, Episode]], style: Style) -> Iterator[str]:
    room = max(20, min(style.width, 110) - 28)
    yield style.paint(f"{'reward':>7}  {'answer':<16}  response", "dim")
    for prompt, episode in examples:
        answer = as_text(prompt.answer)
        text = one_line(episode.text[-room - 1 :])
        shown = text if len(text) <= room else "…" + text[1 - room :]  # a response ends with its answer
        expected = one_line(marked_answer(answer) or answer, 16)
        yield f"{format_number(episode.score.total):>7}  {expected:<16}  {shown}"


def _print_metrics(metrics: Metrics, title: str, args: Namespace) -> None:
    if args.json:
        print(json.dumps(metrics))
        return
    style = Style(sys.stdout)
    dropped = f" ({metrics['dropped']:,} more were dropped)" if metrics["dropped"] else ""
    print(style.paint(f"{one_line(title)}: {plural(int(metrics['rows'] or 0), 'row')}{dropped}", "bold"))
    lines = dict(_metric_lines(metrics))
    width = max(map(len, lines))
    for name, text in lines.items():
        print(f"  {name:<{width}}  {text}")
    if metrics["reward/stderr"] is not None:
        print(style.paint("  ± is one standard error, over prompts.", "dim"))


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
