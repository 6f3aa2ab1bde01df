"""Runs the check's rules on made-up facts, with no files and no probes."""

from dataclasses import replace

from rltui_engine.config.loading import Draft
from rltui_engine.machine.hardware import Hardware, parse_hardware
from rltui_engine.machine.units import GIB
from rltui_engine.preflight.check import evaluate
from rltui_engine.preflight.facts import DEPENDS_ON, Facts
from tests.support.model_figures import figures_of

BASE = Draft().with_overrides(
    [
        "model.name=some/model",
        "data.train=builtin:arithmetic",
        "data.max_prompt_tokens=128",
        "reward.functions=math",
        "rollout.group_size=4",
        "rollout.max_response_tokens=128",
        "train.steps=3",
        "train.prompts_per_step=2",
    ]
)
SMALL, MEDIUM = "Qwen2.5-0.5B-Instruct", "Qwen2.5-7B-Instruct"


def machine(spec="1xH100-80G", **changes) -> Hardware:
    """As if it had been detected, with ample RAM."""
    ample = {"host_bytes": 1024 * GIB, "host_free_bytes": 1024 * GIB, "shm_bytes": 64 * GIB, "cores": 64}
    return replace(parse_hardware(spec), planned=False, **(ample | changes))


def facts_for(draft, hardware, model, **facts) -> Facts:
    hardware = parse_hardware(hardware) if isinstance(hardware, str) else hardware
    basis = {key: draft.config.get(key) for key in DEPENDS_ON}
    return Facts(hardware, basis, figures_of(model) if isinstance(model, str) else model, **facts)


def report_for(overrides="", hardware="1xH100-80G", model=SMALL, purpose="train", **facts):
    draft = BASE.with_overrides(overrides.split())
    return evaluate(draft, facts_for(draft, hardware, model, **facts), purpose)


def codes(report, severity):
    return [finding.code for finding in report.findings if finding.severity == severity]


def message(report, code):
    return next(finding.message for finding in report.findings if finding.code == code)
