"""rltui generate: each row of data.eval, in order, with the model's responses."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from rltui.cli.jobs import add_job_arguments, print_error, run_job, subject_of
from rltui.console.exit_status import Exit
from rltui.hosts.base import LOCAL
from rltui.text import one_line, plural
from rltui_engine.launch.inference import InferenceOptions


def add_arguments(parser: ArgumentParser) -> None:
    about = "a .parquet, .jsonl or .csv file, on the machine that generates"
    parser.add_argument("--output", metavar="FILE", required=True, help=about)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it is there")
    add_job_arguments(parser)


def run(args: Namespace) -> int:
    host, source = subject_of(args)
    options = InferenceOptions(args.step, args.gpus, args.output, args.overwrite)
    status, job, progress = run_job(host, source, options, args)
    if status == Exit.INTERRUPTED:
        kept = f"{max(progress.rows, job.rows_done):,} of {job.rows:,} rows"
        print_error("interrupted", f"Stopped with {kept} kept. The same command goes on from there.", args)
    elif status == Exit.DONE and args.json:
        print(json.dumps({"output": job.output, "rows": job.rows + job.dropped, "dropped": job.dropped}))
    elif status == Exit.DONE:
        place = args.output if host.name == LOCAL else f"{host.name}:{job.output}"
        print(f"Wrote {plural(job.rows + job.dropped, 'row')} to {one_line(place)}.")
        if job.dropped:
            print(f"`responses` is empty in {job.dropped:,}, whose prompts are over data.max_prompt_tokens.")
    return status
