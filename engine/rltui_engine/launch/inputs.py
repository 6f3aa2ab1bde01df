"""Fingerprints of the code, data and model that a launch reads, so that a resume knows what has changed."""

from __future__ import annotations

import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltui_engine.algorithms.registry import has_reference
from rltui_engine.config.code_name import CodeName
from rltui_engine.config.loading import Draft
from rltui_engine.config.schema import SETTINGS, Config, ModelConfig
from rltui_engine.config.side_model import SideModel, reward_models_of, teacher_of
from rltui_engine.data.locate import locate
from rltui_engine.files import file_hash
from rltui_engine.findings import Finding, Refusal, note, refuse, warning
from rltui_engine.models.adapter import CONFIG_FILE, WEIGHT_FILES
from rltui_engine.models.files import TOKENIZER_FILES, weight_files
from rltui_engine.models.side import pinned_name
from rltui_engine.runs.checkpoints import Checkpoint
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.info import INPUTS_CHANGED, Fingerprints
from rltui_engine.usercode.copies import code_files

# Of larger weights, this many evenly spread blocks are read: all of a large model would take minutes.
_BLOCKS, _BLOCK_BYTES = 1024, 1 << 16
_NAMES_SHOWN = 3
CODE_KEPT = "code-kept"
_KINDS = {
    "code": ("the reward", "reward.functions"),
    "train": ("the training data", "data.train"),
    "eval": ("the eval data", "data.eval"),
    "model": ("the model's config or tokenizer", "model.name"),
    "weights": ("the base weights", "model.name"),
    "teacher": ("the teacher", "algorithm.teacher"),
    "reward_models": ("the reward model", "reward.functions"),
} | {key: (f"the code of {key}", key) for key, each in SETTINGS.items() if each.path == "code"}


def fingerprints(config: Config) -> Fingerprints:
    """They hold no folder's name, so a file that was moved, or sent to a host, is still the same."""
    code = config.code
    template = [path] if os.path.isfile(path := config.model.chat_template or "") else []
    return {
        "code": _code(code.pop("reward.functions")),
        **{key: _code([each for each in names if each.file or each.module]) for key, names in code.items()},
        "train": list(_data(config.data.train, "data.train")),
        "eval": list(_data(config.data.eval, "data.eval")),
        "model": _hashed([*_model_files(config.model, "config.json", *TOKENIZER_FILES), *template]),
        "weights": _weights(config.model),
        "teacher": _side_models(filter(None, [teacher_of(config)])),
        "reward_models": _side_models(reward_models_of(config)),
    }


def changes(folder: RunFolder, saved: Config, start: Checkpoint, now: Fingerprints) -> list[Finding]:
    """What differs from the checkpoint's launch. Refuses other base weights, where they count."""
    # With none recorded, the old settings still tell what was sent to a host, and what an override replaces.
    before = _recorded(folder, start) or fingerprints(saved)
    changed = {kind: names for kind in _KINDS if (names := _differing(before.get(kind, []), now[kind]))}
    if "weights" in changed and (saved.model.lora_rank or has_reference(saved)):
        raise _other_weights(saved, start, changed["weights"])
    if not changed:
        return []
    what = "; ".join(f"{_KINDS[kind][0]} ({names})" for kind, names in changed.items())
    message = f"Changed after step {start.step:,}: {what}. Later figures may not compare with earlier ones."
    has_code = any(kind == "code" or kind in saved.code for kind in changed)
    if has_code and start.state.launch and folder.code(start.state.launch).exists():
        message += f" The earlier code is in the run's code/{start.state.launch}."
    return [warning(INPUTS_CHANGED, message, *dict.fromkeys(_KINDS[kind][1] for kind in changed))]


def require_same_base(folder: RunFolder, config: Config, checkpoint: Checkpoint) -> None:
    """To export or sample an adapter needs the weights that it was trained on."""
    before = _recorded(folder, checkpoint).get("weights") if config.model.lora_rank else None
    if before and (now := _weights(config.model)) and (names := _differing(before, now)):
        raise _other_weights(config, checkpoint, names)


def with_kept_code(folder: RunFolder, draft: Draft) -> tuple[Draft, list[Finding]]:
    """Puts the newest copy in the place of a file of users' code that is gone."""
    values: dict[str, Any] = {}
    findings = []
    launches = [folder.code(number) for number in range(len(folder.info().launches), 0, -1)]
    for key, names in draft.config.code.items():
        setting, value = SETTINGS[key], draft.config.get(key)
        items = list(value) if setting.is_list else [value]
        for index, name in enumerate(names):
            copies = next((each for each in launches if os.path.isfile(f"{each}{name.file}")), None)
            if copies and not os.path.exists(name.file):
                message = f"There is no {name.file} any more, so the run goes on with its own copy."
                findings.append(note(CODE_KEPT, message, key))
                items[index] = setting.with_main(items[index], f"{copies}{name.text}")
                values[key] = items if setting.is_list else items[0]
    return draft.with_values(values), list(dict.fromkeys(findings))


def _recorded(folder: RunFolder, checkpoint: Checkpoint) -> Fingerprints:
    info, number = folder.info(), checkpoint.state.launch
    return (info.launches[number - 1] if 0 < number <= len(info.launches) else info.last_launch).inputs


def _differing(before: list[tuple[str, str]], now: list[tuple[str, str]]) -> str:
    """The names of the files that differ, or nothing if the contents are the same."""
    if [content for _, content in before] == [content for _, content in now]:
        return ""
    names = sorted({name for name, _ in set(before) ^ set(now)}) or ["their order"]
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _other_weights(config: Config, checkpoint: Checkpoint, names: str) -> Refusal:
    use = "its adapter fits only those" if config.model.lora_rank else "its KL is measured against those"
    places = " and ".join(filter(None, [config.model.name, config.model.adapter]))
    message = (
        f"The base weights in {places} have changed ({names}). Step {checkpoint.step:,} was "
        f"trained with the earlier ones, and {use}. Put them back, or start a new run."
    )
    return refuse("base-weights-changed", message, "model.name")


def _code(names: list[CodeName]) -> list[tuple[str, str]]:
    functions = [each.text if each.module else each.attribute for each in names]
    return [*_hashed(code_files(names)), *((name, name) for name in functions)]


def _data(sources: Iterable[str], key: str) -> Iterator[tuple[str, str]]:
    for source in sources:
        if source.lower().startswith("builtin:"):
            yield source, source
        else:
            with suppress(Refusal):  # the check says what is missing
                yield from _hashed(locate(source, key))


def _side_models(models: Iterable[SideModel]) -> list[tuple[str, str]]:
    return [each for model in models for each in _weights(model) or [(str(model.name), pinned_name(model))]]


def _weights(model: ModelConfig) -> list[tuple[str, str]]:
    names = weight_files(Path(folder)) if os.path.isabs(folder := model.name or "") else []
    files = _model_files(model, *map(glob.escape, names))
    if os.path.isabs(adapter := model.adapter or ""):  # it is merged into them
        files += [
            file for name in (CONFIG_FILE, *WEIGHT_FILES) if os.access(file := Path(adapter, name), os.R_OK)
        ]
    return [(file.name, _sampled_hash(file)) for file in files]


def _model_files(model: ModelConfig, *patterns: str) -> list[Path]:
    """None for a model on the hub, which its commit fixes."""
    folder = Path(model.name or "")
    found = (file for pattern in patterns for file in folder.glob(pattern)) if folder.is_absolute() else ()
    return sorted({file for file in found if file.is_file() and os.access(file, os.R_OK)})


def _hashed(paths: Iterable[str | Path]) -> list[tuple[str, str]]:
    return [(os.path.basename(path), file_hash(path)) for path in paths]


def _sampled_hash(path: Path) -> str:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            digest.update(os.pread(file.fileno(), _BLOCK_BYTES, offset))
    return digest.hexdigest()
