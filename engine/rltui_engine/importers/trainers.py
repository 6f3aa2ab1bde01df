"""The trainers that can be imported from."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rltui_engine.findings import refuse
from rltui_engine.importers import chatlearn
from rltui_engine.importers.arguments import add_flags, add_overrides
from rltui_engine.importers.conversion import Conversion, convert
from rltui_engine.importers.reading import Trainer
from rltui_engine.importers.source import Source
from rltui_engine.importers.tables import Dialect, matches
from rltui_engine.importers.trl.rules import GRPO as TRL_GRPO
from rltui_engine.importers.verl.asynchronous import FULLY_ASYNC, ONE_STEP_OFF
from rltui_engine.importers.verl.generation import GENERATION, GENERATION_SERVER
from rltui_engine.importers.verl.rules import PPO


def _verl_dialect(source: Source) -> Dialect:
    """Picks the tables for verl's program. Bare arguments don't name it, but their keys tell."""
    if "main_generation_server" in source.program:
        return GENERATION_SERVER
    own_keys = "model.path data.path data.n_samples"
    if "main_generation" in source.program or any(matches(key, own_keys) for key in source.values):
        return GENERATION
    if "data.output_path" in source.values:
        return GENERATION_SERVER
    names = " ".join([source.program, str(source.values.get("--config-name")), *source.values])
    if re.search(r"fully_async|\basync_training\.", names):
        return FULLY_ASYNC
    return ONE_STEP_OFF if re.search(r"one_step_off| rollout\.(nnodes|n_gpus_per_node)", names) else PPO


def _add_chatlearn_arguments(source: Source, words: Sequence[str]) -> None:
    add_overrides(source, words[1:] if list(words[:1]) == ["grpo"] else words)
    for key, value in source.values.items():
        if isinstance(value, str):  # its older files write an environment variable as ${NAME:default}
            source.values[key] = re.sub(r"\$\{(\w+)(:?)(?=[^.\w]|(?<=:))", _from_environment, value)


def _from_environment(match: re.Match[str]) -> str:
    return "${oc.env:" + match[1] + ("," if match[2] else "")


TRAINERS = {
    "verl": Trainer(
        "verl",
        "python3 -m verl.trainer.main_ppo",
        r"([^=\s]*[./])?(main_(ppo|generation|dapo)\w*|fully_async_main)(\.py)?",
        add_overrides,
        _verl_dialect,
    ),
    "trl": Trainer(
        "trl",
        "trl grpo",
        r"grpo|trl\.scripts\.grpo|([^=\s]*/)?[\w-]*(grpo|gspo|train)[\w-]*\.py",
        add_flags,
        lambda source: TRL_GRPO,
    ),
    "chatlearn": Trainer(
        "chatlearn",
        "python chatlearn/entrypoint.py",
        r"([^=\s]*[./])?entrypoint(\.py)?",
        _add_chatlearn_arguments,
        lambda source: chatlearn.GRPO,
    ),
}


def import_config(trainer: str, words: Sequence[str], workers: int | None = None) -> Conversion:
    """Converts a file with further arguments, or the trainer's arguments alone. Raises Refusal."""
    source = TRAINERS[trainer].read(words)
    conversion = convert(TRAINERS[trainer].dialect(source), source, workers)
    if not (conversion.mapped or conversion.ignored or conversion.unsupported.keys() - conversion.unknown):
        raise refuse(
            "import-empty", f"Found no {conversion.title} key to import. {_why_empty(trainer, source)}"
        )
    return conversion


def _why_empty(trainer: str, source: Source) -> str:
    if source.strays:
        return "{}: {}".format(*next(iter(source.strays.items())))
    if source.program.endswith(".py") and not source.values:
        return "Python files are not read: give the settings as arguments, or in a YAML file."
    return f"Is this a config of {' or '.join(name for name in TRAINERS if name != trainer)}?"
