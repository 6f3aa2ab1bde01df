"""rltui samples RUN"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from itertools import islice

from rltui.cli.options import add_json, add_run, host_of
from rltui.console.printer import Printer
from rltui.drawing.hits import change_counts, change_mark, origin, rewards_of
from rltui.drawing.lines import Line, joined
from rltui.drawing.responses import paragraphs, response_lines
from rltui.drawing.samples import alike, response_figures, verdict
from rltui.hosts.connect import locate_runs
from rltui.state.eval_changes import Eval, EvalChanges, eval_changes
from rltui.state.samples import RunSamples
from rltui.text import plural
from rltui_engine.findings import refuse
from rltui_engine.records import encode
from rltui_engine.runs.follow import read_state
from rltui_engine.runs.samples import StoredGroup
from rltui_engine.runs.search import Query


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--eval", action="store_true", help="the samples of evals, in place of training steps")
    add("--step", metavar="N", default="", help="a step, a range as in 10-20, first or last (default: all)")
    add("--search", metavar="TEXT", default="", help="only groups that hold this text, in any case")
    add("--source", metavar="NAME", help="only prompts of this data_source or file")
    add("--row", metavar="N", type=int, help="only this row of its file, from 1; follows one prompt")
    add("--unsolved", action="store_true", help="only groups in which no response solved the prompt")
    add("--cut-off", action="store_true", help="only groups with a response that hit the token limit")
    add("--failed", action="store_true", help="only groups with a failed reward or tool call")
    add("--limit", metavar="N", type=int, help="stop after this many")
    add(
        "--against", metavar="RUN", help="what RUN's last eval gained and lost against that of this other run"
    )
    add("--against-step", metavar="N", help="the same against the eval of this step, or first")
    add_json(parser)


def run(args: Namespace) -> None:
    if args.limit is not None and not 0 < args.limit < sys.maxsize:
        raise refuse("usage", f"--limit counts groups, from 1, so it can't be {args.limit}.")
    located = locate_runs([args.run, *filter(None, [args.against])], host_of(args), args.remote_command)
    runs = [RunSamples(host, name, read_state(host, name)) for host, name in located]
    flags = {name: getattr(args, name) for name in ("source", "row", "unsolved", "cut_off", "failed")}
    query = Query(args.search, **flags)
    if args.against or args.against_step:
        before, after = Eval.at(runs[-1], args.against_step or "last"), Eval.at(runs[0], args.step or "last")
        _print_changes(before, after, query, args)
        return
    files = runs[0].files(args.eval, args.step)
    groups = islice(runs[0].groups(files, query), args.limit)
    if not (_print_json(groups) if args.json else _print_groups(groups, args.eval)):
        searched = plural(len(files), "eval" if args.eval else "step")
        none = (
            f"No group of {searched} matches." if query != Query() else "The samples are no longer on disk."
        )
        Printer(sys.stderr).print(none if files else runs[0].why_none(args.eval))


def _print_json(records: Iterable[object]) -> int:
    """One at a time, since a run's samples may not fit in memory."""
    count = 0
    for count, record in enumerate(records, 1):
        print("[" if count == 1 else ",", encode(record), sep="\n", end="")
    print("\n]" if count else "[]")
    return count


def _print_groups(groups: Iterable[StoredGroup], evals: bool) -> int:
    out, count = Printer(sys.stdout), 0
    for group in groups:
        step = f"{'eval at step' if evals else 'step'} {group.step:,}"
        heading = joined(
            [[(step, "accent")], [(origin(group.source, group.row), "")], [(verdict(group), "")]]
        )
        out.print(*[""] * bool(count), heading, *_question(group), *_responses(group))
        count += 1
    return count


def _print_changes(before: Eval, after: Eval, query: Query, args: Namespace) -> None:
    changes = eval_changes(before, after, whole=True)
    pairs = [
        (pair, pair.before.group, pair.after.group)
        for pair in changes.pairs
        if pair.before.group and pair.after.group and query.matches(pair.after.group)
    ]
    if args.json:
        _print_json(
            {"change": pair.change, "before": old, "after": new} for pair, old, new in pairs[: args.limit]
        )
        return
    out = Printer(sys.stdout)
    counts = change_counts(EvalChanges([pair for pair, _, _ in pairs], changes.unpaired))
    out.print([(f"From {before.name} to {after.name}", "bold")], counts)
    for pair, old, new in [each for each in pairs if not each[0].change.startswith("still")][: args.limit]:
        heading = joined([change_mark(pair.change), [(origin(new.source, new.row), "")], rewards_of(pair)])
        out.print("", heading, *_question(new))
        out.print([("before", "accent")], *_responses(old), [("after", "accent")], *_responses(new))


def _question(group: StoredGroup) -> list[Line]:
    answer = [("\nanswer ", "dim"), (group.answer_text, "good")] if group.answer_text else []
    return paragraphs([(group.asked, "bold"), *answer])


def _responses(group: StoredGroup) -> list[Line]:
    """Equal responses are printed once."""
    lines: list[Line] = []
    for same in alike(group):
        repeats = [(f"×{len(same)}", "dim")] if len(same) > 1 else []
        lines.append([("  ", ""), *joined([response_figures(same[0]), repeats])])
        lines += [[("    ", ""), *line] for line in response_lines(same[0])]
    return lines
