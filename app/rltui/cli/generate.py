"""rltui generate: each row of data.eval, in order, with the model's responses."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rltui.cli.jobs import add_job_arguments, checked_config, follow_job, print_error
from rltui.console.exit_status import Exit
from rltui.text import one_line, plural
from rltui_engine.data.dataset import Dataset, load_dataset
from rltui_engine.findings import refuse
from rltui_engine.jobs.journal import Journal, basis_of
from rltui_engine.jobs.output import check_format
from rltui_engine.launch.subject import find_subject
from rltui_engine.models.tokenizer import load_tokenizer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--output", metavar="FILE", required=True, help="a .parquet, .jsonl or .csv file")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it is there")
    add_job_arguments(parser)


def run(args: Namespace) -> int:
    output = Path(args.output).expanduser().absolute()
    check_format(output)
    subject = find_subject(args.config, args.overrides)
    draft = subject.draft.with_values({"reward.functions": [], "reward.weights": [], "reward.args": {}})
    config = checked_config(draft, args.gpus)
    with subject.job(args.step) as job:
        job.output = str(output)
        dataset = load_dataset(config, "eval", load_tokenizer(config.model))
        _prepare(output, dataset, args.overwrite)
        with Journal(output, basis_of(config, dataset, job.checkpoint)) as journal:
            if journal.rows:
                print(f"Going on from row {journal.rows + 1:,}.", file=sys.stderr)
        status, progress = follow_job(config, job, args)
    if status == Exit.INTERRUPTED:
        kept = f"{max(progress.rows, journal.rows):,} of {len(dataset):,} rows"
        print_error("interrupted", f"Stopped with {kept} kept. The same command goes on from there.", args)
    elif status == Exit.DONE:
        _print_result(output, dataset, args)
    return status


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


def _print_result(output: Path, dataset: Dataset, args: Namespace) -> None:
    rows = len(dataset) + dataset.dropped
    if args.json:
        print(json.dumps({"output": str(output), "rows": rows, "dropped": dataset.dropped}))
        return
    print(f"Wrote {plural(rows, 'row')} to {one_line(args.output)}.")
    if dataset.dropped:
        print(f"`responses` is empty in {dataset.dropped:,}, whose prompts are over data.max_prompt_tokens.")
