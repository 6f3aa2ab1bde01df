"""Tiny models with random weights and a byte-level tokenizer, made without the network."""

import json
from pathlib import Path

CHAT_TEMPLATE = (
    "{% for turn in messages %}<|start|>{{ turn['role'][0] }}{{ turn['content'] }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>a{% endif %}"
)
START_ID, END_ID, PAD_ID = 256, 257, 258
# Larger than the tokenizer's 259, as real models' padded vocabularies are.
VOCABULARY = 320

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
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 1024},
}


def write_tokenizer(folder: Path, chat_template: str | None = CHAT_TEMPLATE) -> None:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>", "<|pad|>"])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>", "pad_token": "<|pad|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": chat_template}))


def write_model(folder: Path, family: str = "llama", **changes) -> Path:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    ids = {"vocab_size": VOCABULARY, "bos_token_id": START_ID, "eos_token_id": END_ID, "pad_token_id": PAD_ID}
    shape = FAMILIES.get(family, _SHAPE)
    config = AutoConfig.for_model(family, **({"initializer_range": 0.05} | shape | ids | changes))
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    write_tokenizer(folder)
    return folder
