"""The home screen's presets, and whether each fits a machine."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from rltui_engine.config.catalogue import Preset
from rltui_engine.config.loading import Draft, find_config, load_config
from rltui_engine.findings import Refusal
from rltui_engine.machine.hardware import Hardware, parse_hardware


class Fit(NamedTuple):
    """Whether a preset would run on a machine, in a word and in a sentence."""

    severity: str  # ok, warning, error or note
    word: str
    why: str = ""


def draft_of(preset: Preset) -> Draft:
    """A preset's draft, loaded by its name unless a file in the working folder is called the same."""
    return load_config(preset.name) if find_config(preset.name) == preset.path else preset.draft


def made_for(preset: Preset) -> Hardware | None:
    try:
        return parse_hardware(preset.hardware) if preset.hardware else None
    except Refusal:
        return None


def rough_fit(preset: Preset, hardware: Hardware) -> Fit | None:
    """A quick verdict from the hardware that the preset was made for; None if that doesn't settle it."""
    wanted = made_for(preset)
    if wanted and wanted.gpus and not hardware.gpus:
        return Fit("error", "no GPU", f"It was made for {wanted.label}, and this machine has no GPU.")
    return None


def planned_fit(preset: Preset, hardware: Hardware, is_here: bool) -> Fit:
    """A verdict from the check's rules and memory plan. It fetches at most the model's config.json."""
    from rltui_engine.planning.memory import TIGHT
    from rltui_engine.preflight.check import evaluate
    from rltui_engine.preflight.facts import Facts, gather_facts

    facts = gather_facts(preset.draft, replace(hardware, planned=not is_here), preset.purpose, slow=False)
    # What this machine lacks says nothing about another.
    facts = facts if is_here else Facts(hardware, facts.basis, facts.model, side_models=facts.side_models)
    report = evaluate(draft_of(preset), facts, preset.purpose, search_fix=False)
    plan = report.memory
    if error := next((each for each in report.findings if each.severity == "error"), None):
        too_big = plan and plan.capacity_gib and plan.peak_gib > plan.capacity_gib
        return Fit("error", "too big" if too_big else "has errors", error.message)
    if plan is None or not plan.capacity_gib:
        return Fit("note", "unknown", "The model's size isn't known here, so there is no memory plan.")
    why = f"It needs about {plan.peak_gib:.1f} of {plan.capacity_gib:.0f} GiB."
    return (
        Fit("warning", "tight", why) if plan.peak_gib > TIGHT * plan.capacity_gib else Fit("ok", "fits", why)
    )
