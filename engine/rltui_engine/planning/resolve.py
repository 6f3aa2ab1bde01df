"""Gives each `auto` a value: first what the hardware dictates, then the fastest layout that fits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rltui_engine.config.schema import Config, Purpose, ResolvedConfig
from rltui_engine.config.setting import AUTO
from rltui_engine.machine.hardware import Hardware
from rltui_engine.models.families import family_of
from rltui_engine.planning import devices
from rltui_engine.planning.layout import CACHE_SHARE_OF_RAM, choose_layout
from rltui_engine.planning.side_models import SideConfigs, shape_of_run

# Well above what rounding alone makes of the rollout gap, also where it flips a choice of experts.
MAX_GAPS = {"float32": 0.01, "float16": 0.05, "bfloat16": 0.1}


def resolve(
    requested: Config,
    model: Mapping[str, Any] | None,
    hardware: Hardware,
    purpose: Purpose,
    others: SideConfigs | None = None,
) -> ResolvedConfig:
    """`model` is its config.json. What the user set stays, right or wrong: the rules check it."""
    if purpose == "generate":  # nothing trains, so every worker samples
        requested = requested.replace({"rollout.workers": 0})
    automatic, config = requested.on_auto(), _cautious(requested, hardware)
    dtype = _dtype(config, model or {}, hardware) if "model.dtype" in automatic else config.model.dtype
    dictated = {
        "model.dtype": dtype,
        "rollout.backend": _backend(config, hardware),
        "rollout.max_gap": MAX_GAPS[dtype],
    }
    config = config.replace({key: value for key, value in dictated.items() if key in automatic})
    return choose_layout(
        config, automatic, shape_of_run(requested, model or {}, others or {}), hardware, purpose
    )


def _cautious(config: Config, hardware: Hardware) -> ResolvedConfig:
    """Values that need no knowledge of the model. They stay if its size, or the device's, is not known."""
    has_gpus = hardware.gpus and hardware.torch_device != "cpu"
    config = _fill(config, {"cluster.device": "cuda" if has_gpus else "cpu"})
    on_gpus = config.cluster.device == "cuda"
    least = 1 + config.rollout.workers
    config = _fill(config, {"cluster.workers": (hardware.gpu_count or least) if on_gpus else least})
    takes_turns = devices.can_offload(config, hardware) and not config.rollout.workers
    values = {
        "model.dtype": "float32",
        "rollout.backend": "transformers",
        "rollout.max_gap": MAX_GAPS["float32"],
        "rollout.tensor_parallel": 1,
        "rollout.memory_fraction": 0.6 if on_gpus else CACHE_SHARE_OF_RAM,
        "train.micro_batch_tokens": max(config.training_sequence, 4096 if on_gpus else 2048),
        "train.gradient_checkpointing": on_gpus,
        "train.keep_layers": 0,
        "train.keep_logits": False,
        "train.compile": False,  # it gains little on a CPU, and has not run on a GPU
        "train.offload": "between_phases" if takes_turns else "none",
        "train.shard_size": max(1, config.trainers),
    }
    return _fill(config, values).resolved()


def _fill(config: Config, values: dict[str, Any]) -> Config:
    return config.replace({key: value for key, value in values.items() if config.get(key) == AUTO})


def _dtype(config: ResolvedConfig, model: Mapping[str, Any], hardware: Hardware) -> str:
    if config.cluster.device == "cpu":
        return "float32"
    if not devices.oldest_gpu_below(devices.BFLOAT16_CAPABILITY, config, hardware):
        return "bfloat16"
    return "float32" if family_of(model.get("model_type")).overflows_float16 else "float16"


def _backend(config: ResolvedConfig, hardware: Hardware) -> str:
    has_vllm, is_split = hardware.vllm_device == config.cluster.device, config.rollout.tensor_parallel > 1
    if is_split and devices.is_elsewhere(config, hardware):
        return "vllm"
    if config.cluster.device == "cpu":
        return "vllm" if has_vllm and is_split else "transformers"
    too_old = devices.oldest_gpu_below(devices.VLLM_CAPABILITY, config, hardware)
    return "vllm" if has_vllm and not too_old else "transformers"
