"""Builds a transformers model without allocating its weights."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.modeling_utils import load_state_dict

from rltui_engine.compute.attention import IMPLEMENTATION
from rltui_engine.compute.products import delegate_products
from rltui_engine.compute.recurrence import delegate_recurrence
from rltui_engine.config.schema import ModelConfig
from rltui_engine.models.families import UNKNOWN, Family, family_of
from rltui_engine.models.files import weight_files


def read_architecture(folder: Path, model: ModelConfig, longest_sequence: int) -> Any:
    architecture = AutoConfig.from_pretrained(folder, trust_remote_code=model.trust_remote_code)
    if family_of(architecture.model_type).wraps_text:
        architecture = _text_model(architecture, folder)
    vars(architecture).pop("quantization_config", None)  # MXFP4 is unpacked as it is read
    if rope_type(architecture) == "longrope":
        rope = architecture.rope_parameters
        if longest_sequence > rope["original_max_position_embeddings"]:
            # transformers picks by each batch's length, so the split would matter. vLLM picks once.
            rope["short_factor"] = rope["long_factor"]
    return architecture


def _text_model(wrapper: Any, folder: Path) -> Any:
    text = wrapper.text_config
    if text.tie_word_embeddings != wrapper.tie_word_embeddings and (files := weight_files(folder)):
        keys = (key for file in files for key in load_state_dict(folder / file))
        text.tie_word_embeddings = not any(key.endswith("lm_head.weight") for key in keys)
    return text


def rope_type(architecture: Any) -> str | None:
    return (getattr(architecture, "rope_parameters", None) or {}).get("rope_type")


def compute_dtype(model: ModelConfig) -> torch.dtype:
    return getattr(torch, model.dtype)


def family(architecture: Any) -> Family:
    # A repository's own code may reuse a family's name and still compute something else.
    is_built_in = type(architecture).__module__.startswith("transformers.")
    return family_of(architecture.model_type) if is_built_in else UNKNOWN


def is_packable(architecture: Any) -> bool:
    return family(architecture).packs


def final_softcap(architecture: Any) -> float | None:
    return getattr(architecture, "final_logit_softcapping", None)


def build_skeleton(architecture: Any, model: ModelConfig) -> Any:
    """Weights are on the meta device; buffers, such as rotary frequencies, are real and on the CPU."""
    attention = {"attn_implementation": IMPLEMENTATION} if is_packable(architecture) else {}
    with init_empty_weights(include_buffers=False):
        skeleton = AutoModelForCausalLM.from_config(
            copy.deepcopy(architecture),
            dtype=compute_dtype(model),
            trust_remote_code=model.trust_remote_code,
            **attention,
        )
    if family(architecture).tokens_meet_in == "attention_and_delta_net":
        delegate_recurrence(skeleton)
    delegate_products(skeleton)
    skeleton.tie_weights()  # moving each weight to the meta device undid the ties
    head, embedding = skeleton.get_output_embeddings(), skeleton.get_input_embeddings()
    if getattr(architecture, "tie_word_embeddings", False) and head.weight is not embedding.weight:
        raise RuntimeError("the model ties its embeddings to its head, but they came untied")
    return skeleton.eval().requires_grad_(False)  # eval, always: dropout would make the ratio noise


def move_buffers(module: torch.nn.Module, device: torch.device) -> None:
    for owner in module.modules():
        for name, buffer in owner.named_buffers(recurse=False):
            setattr(owner, name, buffer.to(device))
