"""A model's files, read under the names and shapes that transformers gives its text model in memory."""

from __future__ import annotations

import copy
import re
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    WeightConverter,
    dot_natural_key,
    rename_source_key,
    revert_weight_conversion,
)
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.modeling_utils import load_state_dict
from transformers.pytorch_utils import Conv1D

from rltui_engine.compute.skeleton import build_skeleton
from rltui_engine.config.schema import ModelConfig
from rltui_engine.findings import refuse
from rltui_engine.models.adapter import find_adapter, misfit
from rltui_engine.models.files import weight_files
from rltui_engine.trainer.adapter import Change, adapter_scale, read_adapter

ALL = slice(None)
_WRAPPER = re.compile(r"^(model\.)?(language_model\.)+(model\.)?")
_BLOCKS, _SCALES = "_blocks", "_scales"  # MXFP4 stores a weight as these two


@dataclass
class Source:
    """Where weights are stored: in one tensor, or in several that a converter of transformers joins."""

    names: list[str]  # in memory
    converter: Any
    patterns: dict[str, list[str]] = field(default_factory=dict)  # the keys that each of its patterns found

    @property
    def keys(self) -> list[str]:
        return sorted((key for keys in self.patterns.values() for key in keys), key=dot_natural_key)


class StoredModel:
    """The weights that a run starts from, with `model.adapter` merged in. The files are mapped, not read."""

    def __init__(self, folder: Path, architecture: Any, settings: ModelConfig) -> None:
        self.model, self._settings = build_skeleton(architecture, settings), settings
        self.files = {file: load_state_dict(folder / file) for file in weight_files(folder)}
        self._tensors = {key: each for tensors in self.files.values() for key, each in tensors.items()}
        self.wanted = self.model.state_dict(keep_vars=True)
        self._names_of: dict[int, list[str]] = {}  # a tied weight has several
        for name, tensor in self.wanted.items():
            self._names_of.setdefault(id(tensor), []).append(name)
        transforms = get_model_conversion_mapping(self.model)
        self._converters = [each for each in transforms if isinstance(each, WeightConverter)]
        self._renamings = [each for each in transforms if not isinstance(each, WeightConverter)]
        self._by_name: dict[str, Source] = {}
        self.sources: dict[str, Source] = {}  # by key; a vision tower's keys have none
        for key in sorted(self._tensors, key=dot_natural_key):
            self._note(key)
        self.changes = self._adapter_changes() if settings.adapter else {}

    def names_of(self, name: str) -> list[str]:
        return self._names_of[id(self.wanted[name])]

    def is_linear(self, name: str) -> bool:
        return isinstance(self._layer(name), nn.Linear | Conv1D)

    def is_transposed(self, name: str) -> bool:
        """Whether a weight is kept as inputs by outputs."""
        layer = self._layer(name)
        return isinstance(layer, Conv1D | nn.Embedding) or getattr(layer, "is_transposed", False)

    def read(self, name: str, rows: slice = ALL) -> Tensor:
        """Touches only the bytes of these rows, unless a converter needs more to make them."""
        stored_as = next((each for each in self.names_of(name) if each in self._by_name), None)
        if stored_as is None:
            message = (
                f"{self._settings.name} lacks some of its weights, such as {name}. "
                "Name a whole causal language model, or download this one again."
            )
            raise refuse("weights-missing", message, self._settings.key)
        source, shape = self._by_name[stored_as], self.wanted[name].shape
        if shape and rows.stop and rows.stop >= shape[0]:
            rows = slice(rows.start, None)  # so that the last rank notices rows too many
        if source.converter:
            weight = self._converted(source, stored_as, rows)
        else:
            weight = self._tensor(source.keys[0], rows)
        if shape and weight.shape != (len(range(shape[0])[rows]), *shape[1:]):
            message = (
                f"The weights of {self._settings.name} don't fit its config.json: {name} should be "
                f"{list(shape)}. Use the config.json that was saved with them."
            )
            raise refuse("weights-misshapen", message, self._settings.key)
        return self.changes[name].applied(weight, rows) if name in self.changes else weight

    def as_stored(
        self, source: Source, weights: dict[str, Tensor], keys: Container[str]
    ) -> dict[str, Tensor]:
        """A source's weights under those of its keys that are among `keys`. MXFP4's two become one."""
        if not source.converter:
            key = source.keys[0]
            return {key.removesuffix(_BLOCKS): weights[source.names[0]]} if key in keys else {}
        pieces = revert_weight_conversion(self.model, {name: weights[name] for name in source.names})
        # transformers' names lack the wrapper's prefix, but sort as the keys do.
        pairs = zip(source.keys, sorted(pieces, key=dot_natural_key), strict=True)
        return {key: pieces[name] for key, name in pairs if key in keys}

    def _note(self, key: str) -> None:
        is_quantised = key.removesuffix(_SCALES).removesuffix(_BLOCKS) + _SCALES in self._tensors
        name, pattern = self._locate(key.removesuffix(_BLOCKS).removesuffix(_SCALES) if is_quantised else key)
        if name is None:
            return
        if name not in self._by_name:
            converter = next((each for each in self._converters if pattern in each.source_patterns), None)
            targets = converter.target_patterns if converter else [name]
            source = Source([name.replace(targets[0], each) for each in targets], converter)
            self._by_name |= dict.fromkeys(source.names, source)
        self.sources[key] = self._by_name[name]
        self.sources[key].patterns.setdefault(pattern or "", []).append(key)

    def _locate(self, key: str) -> tuple[str | None, str | None]:
        """The weight that a key belongs to, and the pattern of the converter that it must go through."""
        for candidate in (key, unwrapped(key)):
            name, pattern = rename_source_key(
                candidate, self._renamings, self._converters, self.model.base_model_prefix, self.wanted
            )
            if name in self.wanted:
                return name, pattern
            if candidate in self.wanted:
                return candidate, None
        return None, None

    def _tensor(self, key: str, rows: slice = ALL) -> Tensor:
        tensor = self._tensors[key]
        if key.endswith(_BLOCKS):
            scales = self._tensors[key.removesuffix(_BLOCKS) + _SCALES]
            return convert_moe_packed_tensors(tensor[rows], scales[rows])
        if tensor.dtype.itemsize == 1 and key.endswith(".weight"):  # a cast would leave its scales out
            message = (
                f"{self._settings.name} is quantised: {key} is {tensor.dtype}. Name its 16-bit original."
            )
            raise refuse("model-quantised", message, self._settings.key)
        return tensor[rows] if tensor.ndim else tensor

    def _converted(self, source: Source, name: str, rows: slice) -> Tensor:
        converter = copy.deepcopy(source.converter)
        first, *later = converter.operations
        key_is_a_row = isinstance(first, MergeModulelist) and first.dim == 0  # as an expert is
        key_is_a_row &= all(isinstance(each, Concatenate) and each.dim > 0 for each in later)
        for pattern, keys in source.patterns.items():
            for key in keys[rows] if key_is_a_row else keys:
                piece = self._tensor(key)
                change = None if unwrapped(key) in self.wanted else self.changes.get(unwrapped(key))
                converter.add_tensor(name, key, pattern, change.applied(piece, ALL) if change else piece)
        weight = converter.convert(source.names[0], model=self.model, config=self.model.config)[name]
        weight = weight[0] if isinstance(weight, list) else weight
        return weight if key_is_a_row else weight[rows]

    def _adapter_changes(self) -> dict[str, Change]:
        """By a weight's name, or by a key where the adapter knew experts one by one."""
        pieces = {unwrapped(key): self._tensors[key] for key, each in self.sources.items() if each.converter}
        changes: dict[str, Change] = {}
        config, file = find_adapter(self._settings)
        for key, change in read_adapter(self._settings, file):
            if change.is_nothing:  # such as a vision tower's, after training on text alone
                continue
            candidates = {unwrapped(key): key, self._locate(key)[0] or key: key}
            if key.endswith(".experts.weight"):  # peft's name doesn't say which of the layer's stacks it is
                layer = key.removesuffix("weight")
                stacks = [name for name in self.wanted if name.startswith(unwrapped(layer))]
                candidates = {name: layer + name.rpartition(".")[2] for name in stacks}
            for name, trained_as in candidates.items():
                weight, scale = pieces.get(name, self.wanted.get(name)), adapter_scale(config, trained_as)
                if weight is not None and (fitted := change.fitted(weight, self.is_transposed(name), scale)):
                    changes[name] = fitted
                    break
            else:
                raise misfit(self._settings, f"it changes {key}, which the text model lacks in that size")
        for name, change in changes.items():
            twins = self.names_of(name) if name in self.wanted else []
            if not all(each == name or change.is_same(changes.get(each)) for each in twins):
                raise misfit(self._settings, f"it changes {name} apart from the weight that is tied to it")
        return changes

    def _layer(self, name: str) -> nn.Module | None:
        return self.model.get_submodule(name.rpartition(".")[0]) if name in self.wanted else None


def unwrapped(key: str) -> str:
    """A key of a vision wrapper's text model, as that model alone would have it."""
    return _WRAPPER.sub("model.", key).replace("model.lm_head.", "lm_head.")
