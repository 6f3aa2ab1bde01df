"""Tiny models with random weights and a byte-level tokenizer, made without the network."""

import json
from pathlib import Path

from rltui_engine.models.random_model import END_ID, PAD_ID, START_ID, VOCABULARY, write_tokenizer

_SHAPE = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 1024,
}
_SLIDING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": _SHAPE | {"tie_word_embeddings": True},
    "mistral": _SHAPE | {"sliding_window": 6},
    "qwen2": _SHAPE,
    "qwen3": _SHAPE | {"tie_word_embeddings": True},
    "gemma": _SHAPE | {"initializer_range": 0.02},  # with larger ones it only repeats its last token
    "gemma2": _SHAPE | _SLIDING | {"query_pre_attn_scalar": 32, "attn_logit_softcapping": 0.5},
    "gemma3_text": _SHAPE | _SLIDING | {"query_pre_attn_scalar": 32},
    "phi": _SHAPE,
    "phi3": _SHAPE | {"original_max_position_embeddings": 1024},
    "granite": _SHAPE | {"logits_scaling": 2.0, "attention_multiplier": 0.2},
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 1024},
}

_ROUTED = {"num_experts_per_tok": 2}
_EXPERTS = _ROUTED | {"num_experts": 5, "moe_intermediate_size": 64}  # five don't split evenly among ranks
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
_GEMMA4 = {
    "num_hidden_layers": 4,
    "layer_types": _SLIDING["layer_types"] * 2,
    "num_kv_shared_layers": 2,
    "global_head_dim": 64,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCABULARY,
    "final_logit_softcapping": 3.0,
}
# A wrapper's shape here is that of its text model.
RECENT_FAMILIES = {
    "qwen3_moe": _SHAPE | _EXPERTS | {"norm_topk_prob": True},
    "mixtral": _SHAPE | _ROUTED | {"num_local_experts": 4},
    "qwen3_5": _SHAPE | _DELTA_NET,
    "qwen3_5_moe": _SHAPE | _DELTA_NET | _EXPERTS | {"shared_expert_intermediate_size": 64},
    "gemma3": FAMILIES["gemma3_text"],
    "gemma4": _SHAPE | _SLIDING | _GEMMA4,
    "mistral3": _SHAPE | {"sliding_window": None},
    "olmo3": _SHAPE | _SLIDING,
    "smollm3": _SHAPE | {"no_rope_layers": [1, 0]},
    "gpt_oss": _SHAPE | _SLIDING | _ROUTED | {"num_local_experts": 4, "max_position_embeddings": 131072},
}

_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "patch_size": 2}
_QWEN_TOWER |= {"out_hidden_size": 128, "num_position_embeddings": 4}
# The text model's type, and the vision tower.
WRAPPERS = {
    "qwen3_5": ("qwen3_5_text", _QWEN_TOWER),
    "qwen3_5_moe": ("qwen3_5_moe_text", _QWEN_TOWER),
    "gemma3": ("gemma3_text", _TOWER | {"image_size": 32, "patch_size": 2, "vision_use_head": False}),
    "gemma4": (
        "gemma4_text",
        _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4},
    ),
    "mistral3": ("mistral", _TOWER | {"model_type": "pixtral", "image_size": 8, "patch_size": 2}),
}


def write_bare_adapter(folder: Path, width: int = 128, layer: int = 0, **changes) -> Path:
    """A PEFT adapter of one layer's queries, made without torch."""
    import numpy as np
    from safetensors.numpy import save_file

    folder.mkdir(parents=True, exist_ok=True)
    name = f"base_model.model.model.layers.{layer}.self_attn.q_proj"
    factors = {f"{name}.lora_A.weight": np.ones((2, width)), f"{name}.lora_B.weight": np.ones((width, 2))}
    save_file(factors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4} | changes
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def tiny_config(family: str = "llama", **changes):
    """For a wrapper, `changes` are to its text model."""
    from transformers import AutoConfig

    ids = {"vocab_size": VOCABULARY, "bos_token_id": START_ID, "eos_token_id": END_ID, "pad_token_id": PAD_ID}
    values = {"initializer_range": 0.05} | (FAMILIES | RECENT_FAMILIES).get(family, _SHAPE) | ids | changes
    if family not in WRAPPERS:
        return AutoConfig.for_model(family, **values)
    text_type, tower = WRAPPERS[family]
    text = AutoConfig.for_model(values.pop("model_type", text_type), **values)
    return AutoConfig.for_model(
        family, text_config=text, vision_config=dict(tower), tie_word_embeddings=text.tie_word_embeddings
    )


def auto_class(config):
    """What users load this model with: for a wrapper, the class that has the vision tower too."""
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    return AutoModelForImageTextToText if config.model_type in WRAPPERS else AutoModelForCausalLM


def load_model(folder: Path, **options):
    """As plain transformers loads it, without the kernels that newer releases take from the hub."""
    from transformers import AutoConfig

    return auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, use_kernels=False, **options
    )


def write_classifier(folder: Path, family: str = "llama", **changes) -> Path:
    import torch
    from transformers import AutoModelForSequenceClassification

    torch.manual_seed(1)
    config = tiny_config(family, **{"num_labels": 1} | changes)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    write_tokenizer(folder)
    return folder


def write_model(folder: Path, family: str = "llama", **changes) -> Path:
    import torch
    from safetensors.torch import load_file, save_file

    config = tiny_config(family, **changes)
    torch.manual_seed(0)
    model = auto_class(config).from_config(config)
    if family in RECENT_FAMILIES:  # norms, biases and scales start alike, which would hide a mix-up of them
        for weight in model.state_dict().values():
            if weight.is_floating_point() and weight.min() == weight.max():
                weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    if family in ("qwen3_5", "qwen3_5_moe"):  # published with a drafting head, which transformers skips
        width, file = config.text_config.hidden_size, folder / "model.safetensors"
        drafter = {"mtp.fc.weight": torch.randn(width, 2 * width), "mtp.norm.weight": torch.randn(width)}
        save_file(load_file(file) | drafter, file, {"format": "pt"})
    write_tokenizer(folder)
    return folder
