"""Gives each `auto` a value: first what the hardware dictates, then the fastest layout that fits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rltui_engine.config.schema import Config, Purpose
from rltui_engine.config.setting import AUTO
from rltui_engine.machine.hardware import Hardware
from rltui_engine.models.shape import read_shape
from rltui_engine.planning import devices
from rltui_engine.planning.layout import choose_layout

# Their activations overflow in float16, and vLLM refuses it for them.
FAMILIES_WITHOUT_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")


def resolve(config: Config, model: Mapping[str, Any] | None, hardware: Hardware, purpose: Purpose) -> Config:
    """`model` is its config.json. What the user set stays, right or wrong: the rules check it."""
    config = _fill(config, "cluster.device", _device(hardware))
    on_gpus = config.cluster.device == "cuda"
    config = _fill(config, "cluster.workers", max(hardware.gpu_count, 1) if on_gpus else 1)
    config = _fill(config, "model.dtype", _dtype(config, model or {}, hardware))
    config = _fill(config, "rollout.backend", _backend(config, hardware))
    return choose_layout(config, read_shape(model or {}), hardware, purpose)


def _fill(config: Config, key: str, value: Any) -> Config:
    return config.replace({key: value}) if config.get(key) == AUTO else config


def _device(hardware: Hardware) -> str:
    return "cuda" if hardware.gpus and hardware.torch_device != "cpu" else "cpu"


def _dtype(config: Config, model: Mapping[str, Any], hardware: Hardware) -> str:
    if config.cluster.device == "cpu":
        return "float32"
    if not devices.oldest_gpu_below(devices.BFLOAT16_CAPABILITY, config, hardware):
        return "bfloat16"
    return "float32" if model.get("model_type") in FAMILIES_WITHOUT_FLOAT16 else "float16"


def _backend(config: Config, hardware: Hardware) -> str:
    has_vllm = hardware.vllm_device == config.cluster.device
    if config.rollout.tensor_parallel not in (AUTO, 1) and devices.is_elsewhere(config, hardware):
        return "vllm"
    if config.cluster.device == "cpu":
        return "vllm" if has_vllm and config.rollout.tensor_parallel not in (AUTO, 1) else "transformers"
    too_old = devices.oldest_gpu_below(devices.VLLM_CAPABILITY, config, hardware)
    return "vllm" if has_vllm and not too_old else "transformers"
