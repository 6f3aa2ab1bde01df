"""Prints a trial's stages as they end."""

from __future__ import annotations

from contextlib import closing

from rltui.console.printer import WIDEST_TEXT, Printer
from rltui.drawing.trial import activity, stage_rows
from rltui.state.trial import Trial


def follow_trial(trial: Trial, out: Printer) -> None:
    """Runs it to its end; Ctrl-C stops it. The cause of a config's failure is left to the check's report."""
    printed = 0
    with out, closing(trial.follow()) as polls:
        for _ in polls:
            for stage in trial.state.stages[printed:]:
                out.print(*stage_rows(stage, min(out.width, WIDEST_TEXT), trial.kind == "machine"))
            printed = len(trial.state.stages)
            out.show_status(
                "reconnecting" if trial.is_reconnecting else activity(trial.attempt, trial.trying)
            )
    if printed:
        out.print("")
