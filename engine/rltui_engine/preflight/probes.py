"""Runs the probes of data, tools and rewards, and remembers those that passed until a file changes."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from rltui_engine.config.schema import Config, Purpose
from rltui_engine.data import probe as data_probe
from rltui_engine.data.cache import recall, remember
from rltui_engine.data.probe import DataFacts, probe_data, splits_for
from rltui_engine.data.turns_probe import Offer
from rltui_engine.environments import trial as environment_trial
from rltui_engine.environments.trial import try_environment
from rltui_engine.files import matching_paths
from rltui_engine.findings import Finding, Refusal, has_errors, warning
from rltui_engine.machine.units import MIB
from rltui_engine.models.files import model_folder
from rltui_engine.records import decode, encode
from rltui_engine.rewards import trial
from rltui_engine.rewards.builtin import BUILT_IN

DEPENDS_ON = tuple(dict.fromkeys((*data_probe.DEPENDS_ON, *trial.DEPENDS_ON, *environment_trial.DEPENDS_ON)))
QUICK_READ_BYTES = 16 * MIB


def probe_fully(config: Config, purpose: Purpose) -> tuple[DataFacts, list[Finding]]:
    tried = try_environment(config, purpose)
    offer = Offer(tried.toolbox.schemas, tried.toolbox.responds, tried.opening)
    key = _key(config, purpose, data_probe.DEPENDS_ON) + repr(offer)
    data = _remembered(key, lambda: probe_data(config, purpose, offer=offer))
    return data, [*data.findings, *tried.findings, *_try_rewards(config, purpose, tokenize=True)]


def probe_quickly(
    config: Config, purpose: Purpose, files_may_be_elsewhere: bool
) -> tuple[DataFacts | None, list[Finding], list[str]]:
    """Also returns, in words, what was left unchecked."""
    findings: list[Finding] = []
    unchecked = ["the chat template", "prompt lengths"]
    for key in (f"data.{split}" for split in splits_for(purpose)):
        sources = config.get(key)
        absent = [each for each in sources if os.path.isabs(each) and not _matches(each)]
        if absent and files_may_be_elsewhere:
            findings.append(_not_here(absent[0], key))
        if (absent and files_may_be_elsewhere) or not _are_quick_to_read(sources):
            unchecked.append(key)
            config = config.replace({key: []})
    data = probe_data(config, purpose, tokenize=False)
    if any(entry.is_judge for entry in config.reward.entries):
        unchecked.append("the judge's endpoint")
    if config.algorithm.teacher and purpose == "train":
        unchecked.append("the teacher's tokenizer")
    elsewhere = _absent_code(config) if files_may_be_elsewhere else {}
    findings += [_not_here(name, key) for key, name in elsewhere.items()]
    unchecked += elsewhere
    if not any(key.startswith("environment.") for key in elsewhere):
        findings += try_environment(config, purpose, reset=False).findings  # a reset may start a sandbox
        unchecked += ["the environment's reset"] if config.environment.factory else []
    if "reward.functions" not in elsewhere:
        # On this machine the full trial follows once the errors are mended. For another, none does.
        findings += _try_rewards(config, purpose, tokenize=False, ends_only=not files_may_be_elsewhere)
        unchecked += [] if files_may_be_elsewhere else ["the rewards on more than three rows"]
    return data if data.rows is not None else None, [*data.findings, *findings], unchecked


def _not_here(path: str, key: str) -> Finding:
    return warning(
        "file-not-here", f"{path} is not on this machine. It has to be on the one that trains.", key
    )


def _try_rewards(
    config: Config, purpose: Purpose, tokenize: bool, ends_only: bool = False
) -> tuple[Finding, ...]:
    def attempt() -> DataFacts:
        return DataFacts(findings=tuple(trial.try_rewards(config, purpose, tokenize, ends_only)))

    # A user's function may import or read anything, so there is no telling when its result is outdated.
    if not all(entry.function in BUILT_IN for entry in config.reward.entries):
        return attempt().findings
    settings = DEPENDS_ON if tokenize else trial.DEPENDS_ON
    return _remembered(_key(config, purpose, settings) + repr(ends_only), attempt).findings


def _key(config: Config, purpose: Purpose, settings: Iterable[str]) -> str:
    values = {name: config.get(name) for name in settings}
    stamps = _stamps(_files_read(config, purpose, with_model="model.name" in values))
    return json.dumps([purpose, values, stamps], default=str)


def _absent_code(config: Config) -> dict[str, str]:
    """For each setting, the first of its files or packages that this machine lacks."""
    absent: dict[str, str] = {}
    for key, names in config.code.items():
        for name in names:
            package = name.module.partition(".")[0]
            if name.file and not os.path.exists(name.file):
                absent.setdefault(key, name.file)
            elif package and package not in sys.modules and not find_spec(package):
                absent.setdefault(key, package)
    return absent


def _are_quick_to_read(sources: list[str]) -> bool:
    sizes = (size for _, size, _ in _stamps(path for source in sources for path in _matches(source)))
    return not any("://" in source for source in sources) and sum(sizes) <= QUICK_READ_BYTES


def _matches(source: str) -> list[str]:
    paths = sorted(matching_paths(source)) if os.path.isabs(source) else []
    # A folder of save_to_disk has its rows in Arrow files, with or without a folder for each split.
    saved = (file for path in paths for depth in ("", "*/") for file in Path(path).glob(f"{depth}*.arrow"))
    return [*paths, *sorted(map(str, saved))]


def _files_read(config: Config, purpose: Purpose, with_model: bool) -> list[str]:
    """The data, the model's files, and the probes' own code."""
    sources = [source for split in splits_for(purpose) for source in config.get(f"data.{split}")]
    folders = [Path(__file__).parents[1] / name for name in ("data", "models", "rewards", "usercode")]
    if with_model:
        with suppress(Refusal):
            folders.append(model_folder(config.model, "config"))
    files = [path for source in sources for path in _matches(source)] + [config.model.chat_template or ""]
    return files + [str(path) for folder in folders for path in sorted(folder.glob("*.*"))]


def _stamps(paths: Iterable[str]) -> list[tuple[str, int, int]]:
    stamps = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps.append((path, status.st_size, status.st_ctime_ns))
    return stamps


def _remembered(key: str, probe: Callable[[], DataFacts]) -> DataFacts:
    """An error is not kept, since its cause may be a passing one, such as the network."""
    with suppress(ValueError):
        return decode(recall(f"probe {key}") or b"", DataFacts)
    facts = probe()
    if not has_errors(facts.findings):
        remember(f"probe {key}", encode(facts).encode())
    return facts
