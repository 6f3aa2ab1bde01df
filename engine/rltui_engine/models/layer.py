"""One decoder layer's sizes, and the tensors that transformers builds from them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rltui_engine.models.families import Family

Tensors = dict[str, tuple[int, ...]]  # sizes, by name


class Attention(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int
    projects: str = "qkv"  # "qk" where the keys serve as values, and "q" where an earlier layer's do

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim


class DeltaNet(NamedTuple):
    """Gated DeltaNet, which keeps a state of a fixed size in place of keys."""

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    kernel: int

    @property
    def value_width(self) -> int:
        return self.value_heads * self.value_dim

    @property
    def convolved_width(self) -> int:
        return 2 * self.key_heads * self.key_dim + self.value_width

    def state_bytes(self, element_bytes: int) -> int:
        """For one sequence: a matrix for each head, in float32, and the convolution's last inputs."""
        return 4 * self.value_width * self.key_dim + element_bytes * self.convolved_width * (self.kernel - 1)


class Experts(NamedTuple):
    total: int = 0
    per_token: int = 0
    intermediate: int = 0


@dataclass(frozen=True)
class Layer:
    family: Family = field(hash=False)
    hidden: int
    mixer: Attention | DeltaNet
    intermediate: int  # of the MLP that every token goes through, if there is one
    experts: Experts
    own_input: int  # the width of an embedding that only this layer reads
    attention_bias: bool
    mlp_bias: bool

    @cached_property
    def linears(self) -> dict[str, tuple[int, int]]:
        """Inputs and outputs of each linear module. Experts are stacks of matrices, not such modules."""
        linears = self._mixer_linears() | self._mlp_linears()
        if self.experts.total and self.family.experts == "beside_mlp":
            linears["router.proj"] = (self.hidden, self.experts.total)
        if self.own_input:
            linears["per_layer_input_gate"] = (self.hidden, self.own_input)
            linears["per_layer_projection"] = (self.own_input, self.hidden)
        return linears

    @cached_property
    def norms(self) -> list[str]:
        """Those as wide as the layer's input."""
        names = [f"{name}_layernorm" for name in self.family.layer_norms]
        if self.experts.total and self.family.experts == "beside_mlp":
            names += ["post_feedforward_layernorm_1", "post_feedforward_layernorm_2"]
            names += ["pre_feedforward_layernorm_2"]
        return names + ["post_per_layer_input_norm"] * bool(self.own_input)

    @cached_property
    def tensors(self) -> Tensors:
        tensors: Tensors = {}
        for name, (inputs, outputs) in self.linears.items():
            tensors[f"{name}.weight"] = (outputs, inputs)
            if self._has_bias(name):
                tensors[f"{name}.bias"] = (outputs,)
        for name in self.norms:
            tensors |= norm_tensors(name, self.hidden, self.family)
        return tensors | self._mixer_tensors() | (self._expert_tensors() if self.experts.total else {})

    @cached_property
    def parameters(self) -> int:
        return count_parameters(self.tensors)

    def _mixer_linears(self) -> dict[str, tuple[int, int]]:
        hidden, mixer, family = self.hidden, self.mixer, self.family
        if isinstance(mixer, DeltaNet):
            widths = {"qkv": mixer.convolved_width, "z": mixer.value_width}
            widths |= dict.fromkeys("ba", mixer.value_heads)
            inputs = {f"linear_attn.in_proj_{name}": (hidden, width) for name, width in widths.items()}
            return inputs | {"linear_attn.out_proj": (mixer.value_width, hidden)}
        widths = dict.fromkeys(mixer.projects, mixer.kv_width)
        widths["q"] = mixer.query_width * (1 + family.gated_attention)
        if family.fused_projections:
            widths = {"qkv": sum(widths.values())}
        inputs = {f"self_attn.{name}_proj": (hidden, width) for name, width in widths.items()}
        return inputs | {
            f"self_attn.{'o_proj' if family.gated_mlp else 'dense'}": (mixer.query_width, hidden)
        }

    def _mlp_linears(self) -> dict[str, tuple[int, int]]:
        up, down = (self.hidden, self.intermediate), (self.intermediate, self.hidden)
        if not self.intermediate:
            return {}
        if not self.family.gated_mlp:
            return {"mlp.fc1": up, "mlp.fc2": down}
        if self.family.fused_projections:
            return {"mlp.gate_up_proj": (self.hidden, 2 * self.intermediate), "mlp.down_proj": down}
        is_shared = self.family.experts == "with_shared"
        mlp = "mlp.shared_expert" if is_shared else "mlp"
        linears = {f"{mlp}.gate_proj": up, f"{mlp}.up_proj": up, f"{mlp}.down_proj": down}
        return linears | ({"mlp.shared_expert_gate": (self.hidden, 1)} if is_shared else {})

    def _has_bias(self, linear: str) -> bool:
        if self.family.biases == "qkv":
            return linear.endswith((".q_proj", ".k_proj", ".v_proj"))
        switches = {"self_attn": self.attention_bias, "mlp": self.mlp_bias}
        return self.family.biases == "all" or switches.get(linear.partition(".")[0], False)

    def _mixer_tensors(self) -> Tensors:
        mixer, family = self.mixer, self.family
        if isinstance(mixer, DeltaNet):
            return {
                "linear_attn.conv1d.weight": (mixer.convolved_width, 1, mixer.kernel),
                "linear_attn.dt_bias": (mixer.value_heads,),
                "linear_attn.A_log": (mixer.value_heads,),
                "linear_attn.norm.weight": (mixer.value_dim,),
            }
        tensors: Tensors = {"self_attn.sinks": (mixer.heads,)} if family.sinks else {}
        for name, width in (("q", mixer.query_width), ("k", mixer.kv_width)):
            if family.head_norms and name in mixer.projects:
                tensors[f"self_attn.{name}_norm.weight"] = (
                    width if family.norms_span_heads else mixer.head_dim,
                )
        return tensors

    def _expert_tensors(self) -> Tensors:
        hidden, (total, _, inner) = self.hidden, self.experts
        gate_up, down = (total, 2 * inner, hidden), (total, hidden, inner)
        if self.family.experts == "beside_mlp":
            scales: Tensors = {"router.scale": (hidden,), "router.per_expert_scale": (total,)}
            return scales | {"experts.gate_up_proj": gate_up, "experts.down_proj": down}
        if self.family.experts == "biased":  # and stored transposed
            return {
                "mlp.router.weight": (total, hidden),
                "mlp.router.bias": (total,),
                "mlp.experts.gate_up_proj": (total, hidden, 2 * inner),
                "mlp.experts.gate_up_proj_bias": (total, 2 * inner),
                "mlp.experts.down_proj": (total, inner, hidden),
                "mlp.experts.down_proj_bias": (total, hidden),
            }
        return {
            "mlp.gate.weight": (total, hidden),
            "mlp.experts.gate_up_proj": gate_up,
            "mlp.experts.down_proj": down,
        }


def norm_tensors(name: str, width: int, family: Family) -> Tensors:
    return {f"{name}.{part}": (width,) for part in ("weight", "bias")[: 1 + (family.norm == "layer")]}


def count_parameters(tensors: Tensors) -> int:
    return sum(map(math.prod, tensors.values()))
