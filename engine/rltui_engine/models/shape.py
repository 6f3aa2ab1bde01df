"""A model's sizes, from its config.json alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# What transformers assumes where config.json is silent.
_GEMMA = {"head_dim": 256, "tie_word_embeddings": True}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": {"num_key_value_heads": 8},
    "qwen2": {"num_key_value_heads": 32},
    "qwen3": {"num_key_value_heads": 32, "head_dim": 128},
    "gemma": _GEMMA | {"num_key_value_heads": 16},
    "gemma2": _GEMMA | {"num_key_value_heads": 4},
    "gemma3_text": _GEMMA | {"num_key_value_heads": 4, "vocab_size": 262_208},
    "phi": {},
    "phi3": {},
}
_LARGEST_SIZE = 2**31


@dataclass(frozen=True)
class ModelShape:
    family: str
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    tied: bool
    attention_bias: bool = False
    mlp_bias: bool = False

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @cached_property
    def linears(self) -> dict[str, tuple[int, int]]:
        """Inputs and outputs of each linear module in one layer."""
        hidden, inner, query, kv = self.hidden, self.intermediate, self.query_width, self.kv_width
        qkv = {"q_proj": (hidden, query), "k_proj": (hidden, kv), "v_proj": (hidden, kv)}
        if self.family == "phi":
            return qkv | {"dense": (query, hidden), "fc1": (hidden, inner), "fc2": (inner, hidden)}
        outputs = {"o_proj": (query, hidden), "down_proj": (inner, hidden)}
        if self.family == "phi3":
            return {"qkv_proj": (hidden, query + 2 * kv), "gate_up_proj": (hidden, 2 * inner)} | outputs
        return qkv | {"gate_proj": (hidden, inner), "up_proj": (hidden, inner)} | outputs

    @property
    def norms_per_layer(self) -> int:
        return {"phi": 1, "gemma2": 4, "gemma3_text": 4}.get(self.family, 2)

    @property
    def has_head_norms(self) -> bool:
        return self.family in ("qwen3", "gemma3_text")

    @cached_property
    def layer_parameters(self) -> int:
        matrices = sum(inputs * outputs for inputs, outputs in self.linears.values())
        norms = self.norms_per_layer * self.hidden + 2 * self.head_dim * self.has_head_norms
        return matrices + norms + self._layer_biases

    @property
    def _layer_biases(self) -> int:
        qkv = self.query_width + 2 * self.kv_width
        if self.family == "phi":
            return qkv + self.intermediate + 3 * self.hidden
        if self.family == "qwen2":
            return qkv
        return self.attention_bias * (qkv + self.hidden) + self.mlp_bias * (
            2 * self.intermediate + self.hidden
        )

    @property
    def embedding_parameters(self) -> int:
        return self.vocabulary * self.hidden

    @cached_property
    def root_parameters(self) -> int:
        """Everything outside the layers: embeddings, the last norm and the head."""
        biases = self.hidden + self.vocabulary if self.family == "phi" else 0
        return self.embedding_parameters * (1 if self.tied else 2) + self.hidden + biases

    @cached_property
    def parameters(self) -> int:
        return self.layers * self.layer_parameters + self.root_parameters

    def adapted(self, targets: Sequence[str]) -> list[str]:
        """The linear modules of a layer that LoRA's targets name."""
        if list(targets) in ([], ["all-linear"]):
            return list(self.linears)
        names = {target.rpartition(".")[2] for target in targets}
        return [name for name in self.linears if name in names]

    def adapter_parameters(self, rank: int, targets: Sequence[str]) -> int:
        return self.layers * rank * sum(sum(self.linears[name]) for name in self.adapted(targets))


def read_shape(config_json: Mapping[str, Any]) -> ModelShape | None:
    """None for an architecture that isn't known, or a file that lacks its sizes."""
    family = config_json.get("model_type")
    if not isinstance(family, str) or family not in FAMILIES:
        return None
    given = FAMILIES[family] | dict(config_json)
    names = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size")
    layers, hidden, intermediate, heads, vocabulary = (_size(given, name) for name in names)
    if not (layers and hidden and intermediate and heads and vocabulary) or hidden < heads:
        return None
    return ModelShape(
        family,
        layers,
        hidden,
        intermediate,
        heads,
        kv_heads=_size(given, "num_key_value_heads") or heads,
        head_dim=_size(given, "head_dim") or hidden // heads,
        vocabulary=vocabulary,
        tied=bool(given.get("tie_word_embeddings")),
        attention_bias=bool(given.get("attention_bias")) and family not in ("mistral", "phi3"),
        mlp_bias=bool(given.get("mlp_bias")) and family == "llama",
    )


def read_heads(config_json: Mapping[str, Any]) -> tuple[int, int] | None:
    """Attention heads and KV heads, of any architecture that names them in a usual way."""
    given = _text_part(config_json)
    heads = _size(given, "num_attention_heads", "n_head")
    return (heads, _size(given, "num_key_value_heads") or heads) if heads else None


def read_context(config_json: Mapping[str, Any]) -> int | None:
    """The longest sequence that the model takes, RoPE scaling included."""
    given = _text_part(config_json)
    positions = _size(given, "max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
    rope = given.get("rope_parameters") or given.get("rope_scaling")
    if not positions or not isinstance(rope, Mapping) or "gemma3" in str(given.get("model_type")):
        return positions
    kind, factor = rope.get("rope_type") or rope.get("type"), rope.get("factor")
    # llama3 and longrope are left out: their max_position_embeddings is already the scaled length.
    if (
        kind not in ("linear", "dynamic", "yarn")
        or not isinstance(factor, int | float)
        or not 1 <= factor < 1e6
    ):
        return positions
    original = _size(rope, "original_max_position_embeddings") if kind == "yarn" else None
    return max(positions, int((original or positions) * factor))


def _text_part(config_json: Mapping[str, Any]) -> Mapping[str, Any]:
    text = config_json.get("text_config")
    return text if isinstance(text, Mapping) else config_json


def _size(given: Mapping[str, Any], *names: str) -> int | None:
    values = (given.get(name) for name in names)
    return next((value for value in values if type(value) is int and 0 < value < _LARGEST_SIZE), None)
