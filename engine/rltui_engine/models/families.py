"""What is true of each model family, for the check, the plan and the trainer to read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    """One `model_type`. The defaults describe Mistral's layer: RMSNorm, a gated MLP and no biases."""

    # What transformers assumes where config.json is silent.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    plain_head: bool = True  # the logits are a plain or soft-capped product, so they can come in chunks
    tokens_meet_in: Literal["attention", "attention_and_delta_net", "unknown"] = "attention"
    planned: bool = True  # the rest of this record is enough for a memory plan

    fused_projections: bool = False  # qkv_proj and gate_up_proj
    gated_mlp: bool = True
    norm: Literal["rms", "rms_in_float32", "layer"] = "rms"
    norms_per_layer: int = 2
    head_norms: bool = False  # of queries and keys
    biases: Literal["none", "qkv", "all"] = "none"
    bias_switches: tuple[str, ...] = ()  # the keys of config.json that add more
    partial_rope: bool = False  # which copies the queries
    soft_caps: bool = False  # on attention's scores and the logits

    uneven_layer_kinds: bool = False  # vLLM pads sliding and full layers into groups of one size
    context_is_scaled: bool = False  # max_position_embeddings already counts RoPE scaling
    overflows_float16: bool = False  # and vLLM refuses that dtype

    wraps_text: bool = False  # a vision wrapper, of which the text model alone is trained
    vllm_skips_loaders: bool = False  # for stacked experts and sinks, which a plain reload therefore loses

    @property
    def packs(self) -> bool:
        """Whether rows need no padding and share their prompts: both hold for each layer that rltui knows."""
        return self.tokens_meet_in != "unknown"


UNKNOWN = Family(plain_head=False, tokens_meet_in="unknown", planned=False)

_UNPLANNED = Family(planned=False)
_QWEN3_5 = replace(_UNPLANNED, tokens_meet_in="attention_and_delta_net")
_GEMMA = Family(norm="rms_in_float32", bias_switches=("attention_bias",))
_GEMMA_DEFAULTS = {"head_dim": 256, "tie_word_embeddings": True, "num_key_value_heads": 4}

FAMILIES = {
    "llama": Family(bias_switches=("attention_bias", "mlp_bias")),
    "mistral": Family({"num_key_value_heads": 8}),
    "qwen2": Family({"num_key_value_heads": 32}, biases="qkv"),
    "qwen3": Family(
        {"num_key_value_heads": 32, "head_dim": 128}, head_norms=True, bias_switches=("attention_bias",)
    ),
    "gemma": replace(_GEMMA, defaults=_GEMMA_DEFAULTS | {"num_key_value_heads": 16}),
    "gemma2": replace(
        _GEMMA, defaults=_GEMMA_DEFAULTS, norms_per_layer=4, soft_caps=True, overflows_float16=True
    ),
    "gemma3_text": replace(
        _GEMMA,
        defaults=_GEMMA_DEFAULTS | {"vocab_size": 262_208},
        norms_per_layer=4,
        head_norms=True,
        uneven_layer_kinds=True,
        context_is_scaled=True,
        overflows_float16=True,
    ),
    "phi": Family(gated_mlp=False, norm="layer", norms_per_layer=1, biases="all", partial_rope=True),
    "phi3": Family(fused_projections=True, partial_rope=True),
    "qwen3_moe": _UNPLANNED,
    "mixtral": _UNPLANNED,
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5": replace(_QWEN3_5, wraps_text=True),
    "qwen3_5_moe_text": _QWEN3_5,
    "qwen3_5_moe": replace(_QWEN3_5, wraps_text=True),
    "gemma3": replace(_UNPLANNED, wraps_text=True, context_is_scaled=True, overflows_float16=True),
    "gemma4_text": _UNPLANNED,
    "gemma4": replace(_UNPLANNED, wraps_text=True),
    "ministral3": _UNPLANNED,
    "mistral3": replace(_UNPLANNED, wraps_text=True),
    "olmo3": _UNPLANNED,
    "smollm3": _UNPLANNED,
    "gpt_oss": replace(_UNPLANNED, vllm_skips_loaders=True),
    "gpt2": replace(UNKNOWN, plain_head=True),
    "granite": replace(UNKNOWN, tokens_meet_in="attention"),
    "gemma3n_text": replace(UNKNOWN, context_is_scaled=True),
    "glm4": replace(UNKNOWN, overflows_float16=True),
}


def family_of(model_type: object) -> Family:
    """`model_type` is whatever a config.json holds under that name."""
    return FAMILIES.get(str(model_type), UNKNOWN)
