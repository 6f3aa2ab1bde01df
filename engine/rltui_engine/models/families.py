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
    layer_norms: tuple[str, ...] = ("input", "post_attention")
    head_norms: bool = False  # of queries and keys
    norms_span_heads: bool = False  # in place of one head each
    gated_attention: bool = False  # q_proj also makes a gate for attention's output
    sinks: bool = False
    # Experts take the MLP's place, with or without a shared one or biases, or they stand beside it.
    experts: Literal["none", "plain", "with_shared", "biased", "beside_mlp"] = "none"
    biases: Literal["none", "qkv", "all"] = "none"
    bias_switches: tuple[str, ...] = ()  # the keys of config.json that add more
    partial_rope: bool = False  # which copies the queries
    soft_caps: tuple[Literal["scores", "logits"], ...] = ()

    uneven_layer_kinds: bool = False  # vLLM pads sliding and full layers into groups of one size
    context_is_scaled: bool = False  # max_position_embeddings already counts RoPE scaling
    overflows_float16: bool = False  # and vLLM refuses that dtype

    wraps_text: bool = False  # a vision wrapper, of which the text model alone is trained
    vllm_skips_loaders: bool = False  # for stacked experts and sinks, which a plain reload therefore loses
    unpacks: str | None = None  # the quant_method that it is published in, which loading undoes

    @property
    def packs(self) -> bool:
        """Whether rows need no padding and share their prompts: both hold for each layer that rltui knows."""
        return self.tokens_meet_in != "unknown"

    @property
    def reports_routers(self) -> bool:
        """Whether transformers gives its routers' logits. Beside an MLP, it gives probabilities."""
        return self.experts not in ("none", "beside_mlp")


UNKNOWN = Family(plain_head=False, tokens_meet_in="unknown", planned=False)

_GEMMA = Family(norm="rms_in_float32", bias_switches=("attention_bias",))
_GEMMA_DEFAULTS = {"head_dim": 256, "tie_word_embeddings": True, "num_key_value_heads": 4}
_FOUR_NORMS = ("input", "post_attention", "pre_feedforward", "post_feedforward")
_GEMMA3 = replace(
    _GEMMA,
    defaults=_GEMMA_DEFAULTS | {"vocab_size": 262_208, "num_attention_heads": 8},
    layer_norms=_FOUR_NORMS,
    head_norms=True,
    uneven_layer_kinds=True,
    context_is_scaled=True,
    overflows_float16=True,
)
_GEMMA4 = replace(
    _GEMMA3,
    defaults=_GEMMA_DEFAULTS
    | {"global_head_dim": 512, "attention_k_eq_v": False}
    | {"num_kv_shared_layers": 0, "use_double_wide_mlp": False}
    | {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262_144}
    | {"enable_moe_block": False, "top_k_experts": None, "moe_intermediate_size": None},
    experts="beside_mlp",
    soft_caps=("logits",),
    overflows_float16=False,
)
_QWEN3_5 = Family(
    {"num_key_value_heads": 4, "head_dim": 256, "full_attention_interval": 4, "linear_conv_kernel_dim": 4}
    | {"linear_num_key_heads": 16, "linear_key_head_dim": 128}
    | {"linear_num_value_heads": 32, "linear_value_head_dim": 128},
    tokens_meet_in="attention_and_delta_net",
    norm="rms_in_float32",
    head_norms=True,
    gated_attention=True,
    bias_switches=("attention_bias",),
    partial_rope=True,
)
_QWEN3_5_MOE = replace(
    _QWEN3_5,
    defaults={**_QWEN3_5.defaults, "num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8}
    | {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512},
    experts="with_shared",
)
_MISTRAL = Family({"num_key_value_heads": 8})

FAMILIES = {
    "llama": Family(bias_switches=("attention_bias", "mlp_bias")),
    "mistral": _MISTRAL,
    "qwen2": Family({"num_key_value_heads": 32}, biases="qkv"),
    "qwen3": Family(
        {"num_key_value_heads": 32, "head_dim": 128}, head_norms=True, bias_switches=("attention_bias",)
    ),
    "gemma": replace(_GEMMA, defaults=_GEMMA_DEFAULTS | {"num_key_value_heads": 16}),
    "gemma2": replace(
        _GEMMA,
        defaults=_GEMMA_DEFAULTS,
        layer_norms=_FOUR_NORMS,
        soft_caps=("scores", "logits"),
        overflows_float16=True,
    ),
    "gemma3_text": _GEMMA3,
    "phi": Family(gated_mlp=False, norm="layer", layer_norms=("input",), biases="all", partial_rope=True),
    "phi3": Family(fused_projections=True, partial_rope=True),
    "qwen3_moe": Family(
        {"num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
        | {"decoder_sparse_step": 1, "mlp_only_layers": ()},
        head_norms=True,
        experts="plain",
        bias_switches=("attention_bias",),
    ),
    "mixtral": Family(
        {"num_key_value_heads": 8, "num_experts": 8, "num_experts_per_tok": 2}, experts="plain"
    ),
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5": replace(_QWEN3_5, wraps_text=True),
    "qwen3_5_moe_text": _QWEN3_5_MOE,
    "qwen3_5_moe": replace(_QWEN3_5_MOE, wraps_text=True),
    "gemma3": replace(_GEMMA3, wraps_text=True),
    "gemma4_text": _GEMMA4,
    "gemma4": replace(_GEMMA4, wraps_text=True),
    "ministral3": Family({"num_key_value_heads": 8, "head_dim": 128}),
    "mistral3": replace(_MISTRAL, wraps_text=True),
    "olmo3": Family(
        norm="rms_in_float32",
        layer_norms=("post_attention", "post_feedforward"),
        head_norms=True,
        norms_span_heads=True,
        bias_switches=("attention_bias",),
        uneven_layer_kinds=True,
    ),
    "smollm3": Family(
        {"num_key_value_heads": 4, "tie_word_embeddings": True}, bias_switches=("attention_bias", "mlp_bias")
    ),
    "gpt_oss": Family(
        {"num_key_value_heads": 8, "head_dim": 64, "attention_bias": True}
        | {"num_experts": 128, "num_experts_per_tok": 4},
        norm="rms_in_float32",
        sinks=True,
        experts="biased",
        bias_switches=("attention_bias",),
        uneven_layer_kinds=True,
        vllm_skips_loaders=True,
        unpacks="mxfp4",
    ),
    "gpt2": replace(UNKNOWN, plain_head=True),
    "granite": replace(UNKNOWN, tokens_meet_in="attention"),
    "gemma3n_text": replace(UNKNOWN, context_is_scaled=True),
    "glm4": replace(UNKNOWN, overflows_float16=True),
}


def family_of(model_type: object) -> Family:
    """`model_type` is whatever a config.json holds under that name."""
    return FAMILIES.get(str(model_type), UNKNOWN)
