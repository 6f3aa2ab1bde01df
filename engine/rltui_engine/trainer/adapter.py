"""What the PEFT adapter that a run starts from does to each weight."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import load_state_dict

from rltui_engine.config.schema import ModelConfig
from rltui_engine.models.adapter import misfit

PEFT_PREFIX = "base_model.model."
_FACTOR = re.compile(r"(.+)\.(lora_(?:embedding_)?)([AB])(\.weight)?")


@dataclass(frozen=True)
class Change:
    """Puts `whole` in a weight's place, and then adds the product of `factors`. It may lack either."""

    whole: Tensor | None = None
    factors: tuple[Tensor, Tensor] | None = None  # up and down; those of all experts lie side by side

    @property
    def is_nothing(self) -> bool:
        return self.whole is None and not all(each.any() for each in self.factors or ())

    def is_same(self, other: Change | None) -> bool:
        if other is None or self.whole is None or other.whole is None:
            return False
        return not (self.factors or other.factors) and torch.equal(self.whole, other.whole)

    def fitted(self, weight: Tensor, is_transposed: bool, scale: float) -> Change | None:
        """With the factors laid out as the weight is, or None if this is no change for such a weight."""
        if self.whole is not None and self.whole.shape != weight.shape:
            return None
        if not self.factors:
            return self
        up, down = scale * self.factors[0], self.factors[1]
        if weight.ndim == 3 and len(down) % (experts := len(weight)) == 0:
            up, down = up.unflatten(1, (-1, experts)).permute(2, 0, 1), down.unflatten(0, (experts, -1))
        if is_transposed:
            up, down = down.mT, up.mT
        return replace(self, factors=(up, down)) if (*up.shape[:-1], down.shape[-1]) == weight.shape else None

    def applied(self, weight: Tensor, rows: slice) -> Tensor:
        """To these rows of the weight."""
        weight = weight if self.whole is None else self.whole[rows]
        if not self.factors:
            return weight
        up, down = self.factors
        return weight.float() + up[rows] @ (down[rows] if down.ndim == 3 else down)


def read_adapter(model: ModelConfig, weights_file: Path) -> Iterator[tuple[str, Change]]:
    """Each change of `model.adapter`, under the name of its weight in the model that it was trained on."""
    tensors = {key.removeprefix(PEFT_PREFIX): each for key, each in load_state_dict(weights_file).items()}
    wholes = {_plain(key): each for key, each in tensors.items() if not _FACTOR.fullmatch(key)}
    for key, down in tensors.items():
        if not (match := _FACTOR.fullmatch(key)) or match[3] == "B":
            continue
        layer, up = match[1], tensors.get(f"{match[1]}.{match[2]}B{match[4] or ''}")
        if up is None:
            raise misfit(model, f"it has only one of the two factors of {layer}")
        name = _plain(f"{layer}.weight")
        yield name, Change(wholes.pop(name, None), (up.float(), down.float()))
    yield from ((name, Change(whole)) for name, whole in wholes.items())


def adapter_scale(config: dict[str, Any], name: str) -> float:
    """Of one weight, to which the config's patterns may give a rank and an alpha of its own."""
    from peft.utils.other import get_pattern_key

    rank, alpha = (
        patterns.get(get_pattern_key(patterns, name.removesuffix(".weight")), usual)
        for patterns, usual in [
            (config.get("rank_pattern") or {}, config["r"]),
            (config.get("alpha_pattern") or {}, config["lora_alpha"]),
        ]
    )
    return alpha / (rank**0.5 if config.get("use_rslora") else rank)


def _plain(key: str) -> str:
    return re.sub(r"\.(base_layer|modules_to_save)(?=\.)", "", key)
