"""A trial's stages, and a rehearsed step beside its plan."""

from __future__ import annotations

from rltui.drawing.glyphs import SEVERITY, phase_words
from rltui.drawing.lines import Line, wrap
from rltui.drawing.table import cells, table
from rltui.text import format_duration, format_number
from rltui_engine.planning.memory import MemoryPlan
from rltui_engine.runs.trial import Rehearsal, Stage, TrialState

_MARKS = {True: ("✓", "good"), False: SEVERITY["error"], None: ("–", "dim")}
_NAME_WIDTH = 15


def stage_rows(stage: Stage, width: int, with_failure: bool = True) -> list[Line]:
    """A failure's cause goes under its stage, where it has the whole width."""
    glyph, ink = _MARKS[stage.ok]
    seconds = "" if stage.ok is None else format_duration(stage.seconds)
    head = f" {stage.name:<{_NAME_WIDTH}}{seconds:>6}  "
    if stage.ok is False:
        cause = wrap(stage.detail, width, lead=("  ", "")) if with_failure else []
        return [[(glyph, ink), (head.rstrip(), "bold")], *cause]
    rows = wrap(stage.detail, width - 1, "dim", (head, "" if stage.ok else "dim"))
    return [[(" ", "") if index else (glyph, ink), *row] for index, row in enumerate(rows)]


def activity(state: TrialState, trying: list[str]) -> str:
    """What a trial that is not over is doing."""
    text = "ending" if state.stages else "checking"
    if state.running:
        text, phase = state.running.name, state.phase
        if phase and phase.total:
            text += f": {phase_words(phase.name).long}, {phase.done:,} of {phase.total:,}"
    chosen = [each for each in trying if not each.endswith("=auto")]
    return f"{text}, with {' '.join(chosen)}" if chosen else text


def rehearsal_rows(rehearsal: Rehearsal, plan: MemoryPlan | None) -> list[Line]:
    rows = [cells("", "GiB", "measured", "planned", ink="dim")]
    for phase, peak in rehearsal.peak_gib.items():
        rows.append(cells("", phase, f"{peak:,.1f}", f"{plan.total(phase):,.1f}" if plan else ""))
    time, gap = format_duration(rehearsal.step_seconds), format_number(rehearsal.rollout_gap)
    return [
        [("The fullest step", "bold")],
        *table(rows, right=(2, 3)),
        [(f"  It took {time}, with a rollout gap of {gap}", "")],
    ]
