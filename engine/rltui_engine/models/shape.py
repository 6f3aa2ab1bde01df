"""A model's sizes, from its config.json alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from rltui_engine.models.families import Family, family_of
from rltui_engine.models.layer import (
    Attention,
    DeltaNet,
    Experts,
    Layer,
    Tensors,
    count_parameters,
    norm_tensors,
)

_LARGEST_SIZE = 2**31
_MOST_LAYERS = 10_000


class Bulk(NamedTuple):
    """What it takes to plan a model that only runs forward, in numbers of elements."""

    parameters: int
    root: int  # of the parameters, those outside the layers
    layer: int
    per_token: int  # held within a layer


@dataclass(frozen=True)
class ModelShape:
    """Of the text model alone, where a config.json also describes a vision tower."""

    family: Family
    stack: tuple[Layer, ...]
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool
    per_layer_vocabulary: int
    # The models that a run holds beside this one.
    teacher: Bulk | None = None
    reward_models: tuple[Bulk, ...] = ()

    @property
    def layers(self) -> int:
        return len(self.stack)

    @cached_property
    def kinds(self) -> Counter[Layer]:
        """Each distinct layer, and how many there are of it."""
        return Counter(self.stack)

    @cached_property
    def delta_net(self) -> DeltaNet | None:
        return next((each.mixer for each in self.kinds if isinstance(each.mixer, DeltaNet)), None)

    @cached_property
    def layer_parameters(self) -> int:
        """Of the largest."""
        return max(layer.parameters for layer in self.kinds)

    @cached_property
    def expert_parameters(self) -> int:
        """Of one layer."""
        return 3 * self.hidden * max(each.experts.total * each.experts.intermediate for each in self.kinds)

    @property
    def embedding_parameters(self) -> int:
        return self.vocabulary * self.hidden

    @cached_property
    def per_layer_width(self) -> int:
        return sum(layer.own_input for layer in self.stack)

    @cached_property
    def root_tensors(self) -> Tensors:
        """Everything outside the layers: embeddings, the last norm and the head."""
        tensors: Tensors = {"embed_tokens.weight": (self.vocabulary, self.hidden)}
        last_norm = "final_layernorm" if self.family.norm == "layer" else "norm"
        tensors |= norm_tensors(last_norm, self.hidden, self.family)
        if not self.tied:
            tensors["lm_head.weight"] = (self.vocabulary, self.hidden)
        if self.family.biases == "all":
            tensors["lm_head.bias"] = (self.vocabulary,)
        if self.per_layer_width:
            tensors["embed_tokens_per_layer.weight"] = (self.per_layer_vocabulary, self.per_layer_width)
            tensors["per_layer_model_projection.weight"] = (self.per_layer_width, self.hidden)
            tensors["per_layer_projection_norm.weight"] = (self.stack[0].own_input,)
        return tensors

    @cached_property
    def root_parameters(self) -> int:
        return count_parameters(self.root_tensors)

    @cached_property
    def parameters(self) -> int:
        return sum(layer.parameters * count for layer, count in self.kinds.items()) + self.root_parameters

    @cached_property
    def active_parameters(self) -> int:
        """Without the experts that a token doesn't go to."""
        experts = (layer.experts for layer in self.stack)
        idle = sum((each.total - each.per_token) * each.intermediate for each in experts)
        return self.parameters - 3 * self.hidden * idle

    @cached_property
    def linears(self) -> Counter[str]:
        """The last names of the linear modules, each with the inputs and outputs of all that bear it."""
        widths: Counter[str] = Counter()
        for layer, count in self.kinds.items():
            for name, sides in layer.linears.items():
                widths[name.rpartition(".")[2]] += sum(sides) * count
        if self.per_layer_width:
            widths["per_layer_model_projection"] = self.hidden + self.per_layer_width
        return widths

    def adapted(self, targets: Sequence[str]) -> list[str]:
        """The linear modules that LoRA's targets name."""
        if list(targets) in ([], ["all-linear"]):
            return list(self.linears)
        names = {target.rpartition(".")[2] for target in targets}
        return [name for name in self.linears if name in names]

    def adapter_parameters(self, rank: int, targets: Sequence[str]) -> int:
        return rank * sum(self.linears[name] for name in self.adapted(targets))


def read_shape(config_json: Mapping[str, Any]) -> ModelShape | None:
    """None for an architecture that isn't known, or a file that lacks its sizes."""
    family = text_family(config_json)
    if not family.planned:
        return None
    is_wrapped = family_of(config_json.get("model_type")).wraps_text
    given = {**family.defaults, **(text_part(config_json) if is_wrapped else config_json)}
    try:
        layers, hidden, heads, vocabulary = (
            _needed(given, name)
            for name in ("num_hidden_layers", "hidden_size", "num_attention_heads", "vocab_size")
        )
        if hidden < heads or layers > _MOST_LAYERS:
            return None
        kv_heads = _size(given, "num_key_value_heads") or heads
        usual = Attention(heads, kv_heads, _size(given, "head_dim") or hidden // heads)
        stack = tuple(_read_layer(family, given, index, usual) for index in range(layers))
    except (LookupError, TypeError, ValueError, AttributeError):  # a size is missing, or isn't one
        return None
    tied, per_layer = bool(given.get("tie_word_embeddings")), _size(given, "vocab_size_per_layer_input")
    return ModelShape(family, stack, hidden, heads, kv_heads, vocabulary, tied, per_layer or 0)


def text_family(config_json: Mapping[str, Any]) -> Family:
    """The family of the model that is trained."""
    family, inner = family_of(config_json.get("model_type")), text_part(config_json).get("model_type")
    return family_of(inner) if family.wraps_text and inner else family


def _read_layer(family: Family, given: Mapping[str, Any], index: int, usual: Attention) -> Layer:
    # A key that only some families read counts only where the family has a default for it.
    own = {key: given[key] for key in family.defaults}
    shares_keys = index >= given["num_hidden_layers"] - (_size(own, "num_kv_shared_layers") or 0)
    mixer = _read_mixer(own, given, index, usual._replace(projects="q") if shares_keys else usual)
    experts = Experts()
    is_sparse = (index + 1) % (_size(own, "decoder_sparse_step") or 1) == 0
    is_sparse &= index not in (own.get("mlp_only_layers") or ())
    if family.experts != "none" and is_sparse and own.get("enable_moe_block", True):
        experts = Experts(
            _needed(given, "num_local_experts", "num_experts"),
            _needed(own, "num_experts_per_tok", "top_k_experts"),
            _needed(
                given, "moe_intermediate_size" if "moe_intermediate_size" in own else "intermediate_size"
            ),
        )
    if experts.per_token > experts.total:
        raise ValueError(experts)
    if experts.total and family.experts != "beside_mlp":
        intermediate = _size(own, "shared_expert_intermediate_size") or 0
    else:
        is_wide = shares_keys and bool(own.get("use_double_wide_mlp"))
        intermediate = _needed(given, "intermediate_size") * (1 + is_wide)
    own_input = _size(own, "hidden_size_per_layer_input") or 0
    biases = (
        name in family.bias_switches and bool(given.get(name)) for name in ("attention_bias", "mlp_bias")
    )
    return Layer(family, given["hidden_size"], mixer, intermediate, experts, own_input, *biases)


def _read_mixer(
    own: Mapping[str, Any], given: Mapping[str, Any], index: int, attention: Attention
) -> Attention | DeltaNet:
    def is_full(interval: int) -> bool:
        types = given.get("layer_types")
        return types[index] == "full_attention" if types else (index + 1) % interval == 0

    if "full_attention_interval" in own and not is_full(_needed(own, "full_attention_interval")):
        sizes = ("num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim")
        return DeltaNet(*(_needed(own, f"linear_{name}") for name in sizes))
    if "global_head_dim" not in own:
        return attention
    # Gemma 4's full attention has heads of its own, which a file gives in one of two ways.
    sizes_here = {}
    if is_full(6) or index == given["num_hidden_layers"] - 1:
        sizes_here["head_dim"] = own["global_head_dim"]
        if own["attention_k_eq_v"]:
            sizes_here["num_key_value_heads"] = given.get("num_global_key_value_heads")
            attention = attention._replace(projects=attention.projects.removesuffix("v"))
    if "per_layer_config" in given:
        sizes_here = {int(key): each for key, each in given["per_layer_config"].items()}.get(index, {})
    return attention._replace(
        kv_heads=_size(sizes_here, "num_key_value_heads") or attention.kv_heads,
        head_dim=_size(sizes_here, "head_dim") or attention.head_dim,
    )


def read_heads(config_json: Mapping[str, Any]) -> tuple[int, int] | None:
    """Attention heads and KV heads, of any architecture that names them in a usual way."""
    given = text_part(config_json)
    heads = _size(given, "num_attention_heads", "n_head")
    return (heads, _size(given, "num_key_value_heads") or heads) if heads else None


def read_rough_bulk(config_json: Mapping[str, Any]) -> Bulk | None:
    """Of any transformer, on the high side: as if no keys were shared and every MLP were gated."""
    given = text_part(config_json)
    hidden = _size(given, "hidden_size", "n_embd", "dim", "d_model")
    layers = _size(given, "num_hidden_layers", "n_layer", "n_layers")
    if not (hidden and layers):
        return None
    inner = _size(given, "intermediate_size", "n_inner", "hidden_dim") or 4 * hidden
    root, layer = (_size(given, "vocab_size") or 0) * hidden, hidden * (4 * hidden + 3 * inner)
    return Bulk(root + layers * layer, root, layer, 3 * inner + 6 * hidden)


def read_context(config_json: Mapping[str, Any]) -> int | None:
    """The longest sequence that the model takes, RoPE scaling included."""
    given = text_part(config_json)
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


def text_part(config_json: Mapping[str, Any]) -> Mapping[str, Any]:
    text = config_json.get("text_config")
    return text if isinstance(text, Mapping) else config_json


def _needed(given: Mapping[str, Any], *names: str) -> int:
    if not (size := _size(given, *names)):
        raise LookupError(names)
    return size


def _size(given: Mapping[str, Any], *names: str) -> int | None:
    values = (given.get(name) for name in names)
    return next((value for value in values if type(value) is int and 0 < value < _LARGEST_SIZE), None)
