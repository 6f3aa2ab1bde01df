"""Checks every run of a sweep, and only then launches them, each to wait for those before it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rltui_engine.config.schema import SETTINGS
from rltui_engine.findings import Finding, Refusal, refuse, warning
from rltui_engine.launch.checking import KnownFacts
from rltui_engine.launch.combinations import Combination
from rltui_engine.launch.creating import default_names
from rltui_engine.launch.lifecycle import Launch, Ready, once, ready_to_continue, ready_to_launch
from rltui_engine.launch.record import Plan
from rltui_engine.runs.folder import RunFolder, check_name, runs_folder


@dataclass(frozen=True)
class Sweep:
    name: str
    runs: list[Launch]  # in their order
    findings: list[Finding] = field(default_factory=list)  # those of all its runs


def sweep(
    combinations: Sequence[Combination],
    name: str | None = None,
    gpus: str | None = None,
    go_on: bool = False,
    launch_id: str | None = None,
) -> Sweep:
    """With `go_on`, its runs that exist already are resumed, or left alone if they are complete."""
    with once(launch_id) as earlier:
        if earlier:
            earlier.sort(key=lambda each: (len(each.name), each.name))
            return Sweep(earlier[0].name.rpartition("-")[0], earlier)
        if name is None:
            name = next(each for each in default_names(combinations[0].draft.source) if _is_free(each))
        check_name(name)
        members = {f"{name}-{number}": each for number, each in enumerate(combinations, 1)}
        checked = _check_all(members, gpus, go_on, launch_id)
        runs: list[Launch] = []
        for each in checked:
            after = [run.name for run in runs if run.completed_at is None]
            runs.append(
                each.start(replace(each.plan, sweep=name, after=after)) if isinstance(each, Ready) else each
            )
    plans = [each.plan for each in checked if isinstance(each, Ready)]
    return Sweep(name, runs, [*_merged(members, {run.name: run.findings for run in runs}), *_disk(plans)])


def _is_free(name: str) -> bool:
    return not any(runs_folder().glob(f"{name}-*"))


def _check_all(
    members: Mapping[str, Combination], gpus: str | None, go_on: bool, launch_id: str | None
) -> list[Ready | Launch]:
    """Refuses with the errors of all that have any."""
    prepare = ready_to_continue if go_on else ready_to_launch
    known: KnownFacts = {}
    checked: list[Ready | Launch] = []
    refusals: dict[str, Refusal] = {}
    for name, each in members.items():
        folder = RunFolder(runs_folder() / name)
        if folder.path.exists():
            _require_same_member(folder, each, go_on)
        try:
            checked.append(prepare(each.draft, name, gpus, launch_id, known))
        except Refusal as refusal:
            refusals[name] = refusal
    if not refusals:
        return checked
    errors = {name: [f for f in each.findings if f.severity == "error"] for name, each in refusals.items()}
    # A fix has passed the check only if it is every run's, and no value of the sweep replaces it.
    fix = next(iter(refusals.values())).fix or []
    is_shared = [each.fix for each in refusals.values()] == [fix] * len(members)
    is_swept = any(_keys(fix) & _keys(each.overrides) for each in members.values())
    raise Refusal(*_merged(members, errors), fix=fix if is_shared and not is_swept else None)


def _require_same_member(folder: RunFolder, wanted: Combination, go_on: bool) -> None:
    if not go_on:
        message = f"A run called {folder.name} already exists. Choose another --name, or add --continue."
        raise refuse("run-exists", message)
    stored = folder.requested().config
    # A path names another copy each time that its file is sent to a host.
    keys = [key for key in _keys(wanted.overrides) if key in SETTINGS and not SETTINGS[key].path]
    if not wanted.draft.findings and any(stored.get(key) != wanted.draft.config.get(key) for key in keys):
        message = (
            f"{folder.name} was not started with {wanted.label}. "
            "To go on with a sweep, list its values in the same order. Or choose another --name."
        )
        raise refuse("sweep-differs", message)


def _keys(overrides: Sequence[str]) -> set[str]:
    return {each.partition("=")[0] for each in overrides}


def _merged(members: Mapping[str, Combination], found: Mapping[str, Sequence[Finding]]) -> list[Finding]:
    """Each finding once. One that is not about all the runs says which it is about."""
    runs_of: dict[Finding, list[str]] = {}
    for name, findings in found.items():
        for finding in dict.fromkeys(findings):
            runs_of.setdefault(finding, []).append(name)
    merged = []
    for finding, names in runs_of.items():
        first, *others = names
        more = f" and {len(others):,} more" if others else ""
        about = f"{first} ({members[first].label}){more}: " if len(names) < len(members) else ""
        merged.append(replace(finding, message=about + finding.message))
    return merged


def _disk(plans: Sequence[Plan]) -> list[Finding]:
    """The check knows only that each run fits alone."""
    costs = [plan.report.cost for plan in plans if plan.report and plan.report.cost]
    needed = sum(cost.checkpoints_gib or 0 for cost in costs)
    free = min((cost.free_gib for cost in costs if cost.free_gib is not None), default=needed)
    message = (
        f"The checkpoints of all {len(plans):,} runs take up to {needed:,.1f} GiB, and the disk has "
        f"{free:,.1f} GiB free. Delete runs as they end, or start again with a lower checkpoint.keep."
    )
    return [warning("disk-tight", message, "checkpoint.keep", "checkpoint.dir")] if needed > free else []
