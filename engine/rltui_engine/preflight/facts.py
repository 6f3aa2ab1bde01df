"""What the rules need to know beyond the settings. Gathering it is the slow half of the check."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rltui_engine.algorithms.registry import AlgorithmFacts
from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import SETTINGS, Config, ModelConfig, Purpose
from rltui_engine.config.side_model import side_models_of, teacher_of
from rltui_engine.data.probe import DataFacts
from rltui_engine.findings import Finding, Refusal, error, note
from rltui_engine.home import rltui_home
from rltui_engine.machine.detection import missing_kernels, vllm_parameters
from rltui_engine.machine.hardware import Hardware
from rltui_engine.machine.logout import logout_findings
from rltui_engine.models.adapter import adapter_findings
from rltui_engine.models.files import read_config
from rltui_engine.models.side import require_same_ids, require_weights
from rltui_engine.preflight import algorithm_probe, probes
from rltui_engine.preflight.trackers import tracker_findings

_ALSO_READ = ("model.adapter", "algorithm.teacher", "checkpoint.dir", "log.trackers", "log.project")
DEPENDS_ON = tuple(dict.fromkeys((*probes.DEPENDS_ON, *algorithm_probe.DEPENDS_ON, *_ALSO_READ)))


@dataclass(frozen=True)
class Facts:
    hardware: Hardware
    basis: dict[str, Any] = field(default_factory=dict)  # the values of DEPENDS_ON that they are true of
    model: dict[str, Any] | None = None  # config.json
    data: DataFacts | None = None
    disk_bytes: int | None = None  # free, where checkpoints go
    findings: tuple[Finding, ...] = ()
    vllm_parameters: dict[str, str] = field(default_factory=dict)  # empty if vLLM is not installed
    missing_kernels: tuple[str, ...] = ()
    runs_disk_bytes: int | None = None  # free, where samples go, if that is another disk
    side_models: dict[str, dict[str, Any]] = field(default_factory=dict)  # each config.json, by name
    algorithm: AlgorithmFacts = field(default_factory=AlgorithmFacts)

    def changed(self, config: Config) -> set[str]:
        """The settings that have another value than when these were gathered."""
        return {key for key, value in self.basis.items() if key in SETTINGS and config.get(key) != value}


def facts_key(config: Config) -> str:
    """Changes when the facts need gathering again."""
    return json.dumps([config.get(key) for key in DEPENDS_ON], default=str)


def gather_facts(draft: Draft, hardware: Hardware, purpose: Purpose = "train", *, slow: bool = True) -> Facts:
    """Never raises on bad input. `slow=False` leaves out the probes of data and rewards."""
    config = draft.config
    facts = Facts(hardware, {key: config.get(key) for key in DEPENDS_ON}, vllm_parameters=vllm_parameters())
    if not hardware.planned:
        facts = replace(facts, missing_kernels=missing_kernels())
    if not draft.readable:
        return facts
    for model in (config.model, *side_models_of(config, purpose)):
        facts = _with_model(facts, config, model)
    if purpose == "train" and not hardware.planned:
        facts = _with_disk(facts, config)
        facts = _adding(facts, *tracker_findings(config.log), *logout_findings())
    if not slow:
        return facts
    if hardware.planned or facts.model is None:
        return with_quick_probes(facts, config, purpose)
    if (teacher := teacher_of(config)) and teacher.name in facts.side_models:
        try:
            require_same_ids(config.model, teacher)
        except Refusal as refusal:
            facts = _adding(facts, *refusal.findings)
    data, findings = probes.probe_fully(config, purpose)
    return _with_algorithm(_adding(replace(facts, data=data), *findings), config, purpose)


def with_quick_probes(facts: Facts, config: Config, purpose: Purpose) -> Facts:
    """Adds what can be learnt at once, with no tokenizer and no download, and says what that leaves out."""
    data, findings, unchecked = probes.probe_quickly(
        config, purpose, files_may_be_elsewhere=facts.hardware.planned
    )
    facts = _adding(replace(facts, data=data), *findings)
    if not set(unchecked) & set(algorithm_probe.DEPENDS_ON):
        facts = _with_algorithm(facts, config, purpose)
    if facts.hardware.planned:
        unchecked = ["free RAM", "disk space", "installed libraries", "the model's weights", *unchecked]
        opening = "Not checked, since the machine isn't here"
    else:
        opening = "Not checked until the errors are mended"
    return _adding(facts, note("not-checked", f"{opening}: {', '.join(unchecked)}."))


def _with_algorithm(facts: Facts, config: Config, purpose: Purpose) -> Facts:
    if purpose != "train":
        return facts
    learnt, findings = algorithm_probe.probe_algorithm(config, has_rows=bool(facts.data and facts.data.rows))
    return _adding(replace(facts, algorithm=learnt), *findings)


def _adding(facts: Facts, *findings: Finding) -> Facts:
    return replace(facts, findings=tuple(dict.fromkeys((*facts.findings, *findings))))


def _with_model(facts: Facts, config: Config, model: ModelConfig) -> Facts:
    if not model.name:
        return facts
    try:
        content = read_config(model)
        if model is config.model:
            facts = replace(facts, model=content)
        else:
            facts = replace(facts, side_models=facts.side_models | {model.name: content})
        if not facts.hardware.planned:
            require_weights(model, download=False)
            if model.adapter:
                facts = _adding(facts, *adapter_findings(model, content))
    except Refusal as refusal:
        return _adding(facts, *refusal.findings)
    except OSError as problem:
        return _adding(facts, error("model-unreadable", f"Can't read the model: {problem}.", model.key))
    return facts


def _with_disk(facts: Facts, config: Config) -> Facts:
    folder = Path(config.checkpoint.dir or rltui_home() / "runs")
    existing = _nearest(folder)
    if not os.path.isdir(existing) or not os.access(existing, os.W_OK | os.X_OK):
        why = "is read-only" if os.path.isdir(existing) else "is a file"
        way_out = "checkpoint.dir" if config.checkpoint.dir else "RLTUI_HOME"
        message = f"Can't write to {folder}: {existing} {why}. Point {way_out} at another folder."
        return _adding(facts, error("folder-unwritable", message, "checkpoint.dir"))
    runs = _nearest(rltui_home() / "runs")
    is_apart = runs.stat().st_dev != existing.stat().st_dev
    return replace(facts, disk_bytes=_free(existing), runs_disk_bytes=_free(runs) if is_apart else None)


def _nearest(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if os.path.exists(each))


def _free(folder: Path) -> int | None:
    usage = shutil.disk_usage(folder)
    return usage.free if usage.total else None  # some network mounts report 0 of 0
