"""A tiny Llama with random weights and a byte-level tokenizer, written without torch or the network."""

from __future__ import annotations

import json
from pathlib import Path

from rltui_engine.files import replace_file, replacing

CHAT_TEMPLATE = (
    "{% for turn in messages %}<|start|>{{ turn['role'][0] }}{{ turn['content'] }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>a{% endif %}"
)
START_ID, END_ID, PAD_ID = 256, 257, 258
VOCABULARY = 320  # larger than the tokenizer's 259, as real models' padded vocabularies are
# Each of vLLM's attention kernels takes heads of this size, and eight can be split over a node's GPUs.
HEADS, HEAD_SIZE, LAYERS = 8, 64, 2
WIDTH = HEADS * HEAD_SIZE


def write_tokenizer(folder: Path, chat_template: str | None = CHAT_TEMPLATE) -> None:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>", "<|pad|>"])
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>", "pad_token": "<|pad|>"}
    replace_file(folder / "tokenizer.json", tokenizer.to_str())
    replace_file(folder / "tokenizer_config.json", json.dumps(settings | {"chat_template": chat_template}))


def write_random_model(folder: Path) -> None:
    """Each file is replaced whole and with the same content, so a trial that is reading it is unharmed."""
    import numpy as np
    from safetensors.numpy import save_file

    matrices = {"model.embed_tokens": VOCABULARY, "lm_head": VOCABULARY}
    norms = ["model.norm"]
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        matrices |= {f"{layer}.self_attn.{name}_proj": WIDTH for name in "qkvo"}
        matrices |= {f"{layer}.mlp.{name}_proj": WIDTH for name in ("gate", "up", "down")}
        norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.02, (rows, WIDTH)) for name, rows in matrices.items()}
    weights |= dict.fromkeys(norms, np.ones(WIDTH))
    stored = {f"{name}.weight": each.astype(np.float16) for name, each in weights.items()}
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "max_position_embeddings": 2048,
        "tie_word_embeddings": False,
        "bos_token_id": START_ID,
        "eos_token_id": END_ID,
    }
    with replacing(folder / "model.safetensors") as draft:
        save_file(stored, draft, {"format": "pt"})
    replace_file(folder / "config.json", json.dumps(config))
    write_tokenizer(folder)
