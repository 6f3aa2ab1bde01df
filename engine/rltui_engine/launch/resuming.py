"""What a resume or a fork may change, given the checkpoint that it goes on from."""

from __future__ import annotations

from rltui_engine.algorithms.registry import ADVANTAGES, has_critic
from rltui_engine.config.schema import Config
from rltui_engine.config.writing import format_value
from rltui_engine.findings import Finding, Refusal, error, note, warning
from rltui_engine.runs.checkpoints import Checkpoint, CheckpointStore

_WEIGHTS = ("model.name", "model.revision", "model.adapter", "model.lora_rank")
_ADAPTER = ("model.lora_alpha", "model.lora_targets")
FIXED_BY_A_CHECKPOINT = (*_WEIGHTS, *_ADAPTER)
_DATA_ORDER = ("seed", "data.train", "data.weights", "data.max_prompt_tokens")


def contradictions(saved: Config, wanted: Config, step: int) -> list[Finding]:
    """Changes after which the checkpoint's weights would not fit, or would mean something else."""
    keys = [key for key in _WEIGHTS if saved.get(key) != wanted.get(key)]
    if saved.model.lora_rank:
        keys += [key for key in _ADAPTER if _adapter_value(saved, key) != _adapter_value(wanted, key)]
    if "model.lora_rank" in keys and saved.model.lora_alpha == wanted.model.lora_alpha:
        keys = [key for key in keys if key != "model.lora_alpha"]  # it only followed the rank
    if "model.name" in keys:
        keys = [key for key in keys if key != "model.revision"]  # the commit was of the other model
    if has_critic(saved) != has_critic(wanted):
        keys.append("algorithm.advantage")
    return [_contradiction(key, saved, wanted, step) for key in keys]


def _contradiction(key: str, saved: Config, wanted: Config, step: int) -> Finding:
    with_critic = " or ".join(name for name, each in ADVANTAGES.items() if each.needs_critic)
    why = f", and only {with_critic} has a critic" if key == "algorithm.advantage" else ""
    message = (
        f"{key} can't become {format_value(wanted.get(key))}: the checkpoint at step {step} was trained with "
        f"{format_value(saved.get(key))}{why}. Leave it as it is, or start a new run."
    )
    return error("contradicts-checkpoint", message, key)


def _adapter_value(config: Config, key: str) -> object:
    if key == "model.lora_alpha":
        return config.model.lora_alpha or 2 * config.model.lora_rank
    return sorted(config.get(key))


def require_steps_left(run: str, step: int, total: int, completed: bool) -> None:
    """A run that was cut off between its last step and its last eval may still be finished."""
    if total > step or (total == step and not completed):
        return
    done = f"has completed its {step:,} steps" if total == step else f"is at step {step:,}, beyond {total:,}"
    message = f"{run} {done}. To go on, set train.steps above {step:,}."
    raise Refusal(error("no-steps-left", message, "train.steps"), fix=[f"train.steps={2 * step}"])


def remarks_on_start(store: CheckpointStore, start: Checkpoint | None) -> list[Finding]:
    findings = [
        warning("checkpoint-damaged", f"The checkpoint {path.name} is damaged ({damage}).")
        for path, damage in store.damage.items()
    ]
    if start is None:
        findings.append(note("starting-over", f"{store.run} has no whole checkpoint, so it starts over."))
    return findings


def remarks_on_order(saved: Config, wanted: Config) -> list[Finding]:
    if changed := [key for key in _DATA_ORDER if saved.get(key) != wanted.get(key)]:
        message = (
            f"Changing {' and '.join(changed)} can change the order of the data, so some prompts of this "
            "epoch may come twice and others not at all."
        )
        return [note("data-order-changed", message, *changed)]
    return []
