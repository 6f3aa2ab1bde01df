"""A model's sizes, from its config.json alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rltui_engine.models.families import Family, family_of

_LARGEST_SIZE = 2**31


@dataclass(frozen=True)
class ModelShape:
    family: Family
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
        if not self.family.gated_mlp:
            return qkv | {"dense": (query, hidden), "fc1": (hidden, inner), "fc2": (inner, hidden)}
        outputs = {"o_proj": (query, hidden), "down_proj": (inner, hidden)}
        if self.family.fused_projections:
            return {"qkv_proj": (hidden, query + 2 * kv), "gate_up_proj": (hidden, 2 * inner)} | outputs
        return qkv | {"gate_proj": (hidden, inner), "up_proj": (hidden, inner)} | outputs

    @cached_property
    def layer_parameters(self) -> int:
        matrices = sum(inputs * outputs for inputs, outputs in self.linears.values())
        norms = self.family.norms_per_layer * self.hidden + 2 * self.head_dim * self.family.head_norms
        return matrices + norms + self._layer_biases

    @property
    def _layer_biases(self) -> int:
        qkv = self.query_width + 2 * self.kv_width
        if self.family.biases == "all":
            return qkv + self.intermediate + 3 * self.hidden
        if self.family.biases == "qkv":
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
        biases = self.hidden + self.vocabulary if self.family.biases == "all" else 0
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
    family = family_of(config_json.get("model_type"))
    if not family.planned:
        return None
    given = {**family.defaults, **config_json}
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
        **{switch: bool(given.get(switch)) for switch in family.bias_switches},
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
    if not positions or not isinstance(rope, Mapping) or family_of(given.get("model_type")).context_is_scaled:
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
