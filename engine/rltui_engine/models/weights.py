"""Checks that a model's weights are whole, from the headers of its safetensors files alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from rltui_engine.config.schema import ModelConfig
from rltui_engine.findings import refuse
from rltui_engine.models.families import family_of
from rltui_engine.models.files import read_json, weight_files
from rltui_engine.models.shape import ModelShape, read_shape

_SHOWN = 3
_LONGEST_HEADER = 100_000_000  # the format's own limit, in bytes


def require_whole_weights(model: ModelConfig, folder: Path, with_head: bool = True) -> None:
    """Passes weights that aren't downloaded yet. Where the layout isn't known, they need only be readable."""
    files = [folder / name for name in weight_files(folder) if name.endswith(".safetensors")]
    if not files or not all(map(Path.is_file, files)):
        return
    stored = {name: size for file in files for name, size in _stored_sizes(file, model.key).items()}
    config = read_json(folder / "config.json")
    has_own_layout = config.get("quantization_config") or (model.trust_remote_code and "auto_map" in config)
    if has_own_layout or not (shape := read_shape(config)):
        return
    if shape.tied and "lm_head.weight" in stored:  # either name will do
        stored.setdefault("embed_tokens.weight", stored["lm_head.weight"])
    if family_of(config["model_type"]).wraps_text:  # whose two configs may disagree on whether it is tied
        stored.setdefault("lm_head.weight", [shape.vocabulary, shape.hidden])
    expected = partial(_expected_sizes, shape, with_head)
    absent = (name for name, _ in expected() if name not in stored)
    if missing := list(islice(absent, _SHOWN + 1)):
        listed = ", ".join(missing[:_SHOWN]) + (" and more" if len(missing) > _SHOWN else "")
        message = (
            f"{model.name} lacks weights that its config.json calls for: {listed}. "
            f"Name a whole {'causal language model' if with_head else 'model'}, or copy or download it again."
        )
        raise refuse("weights-missing", message, model.key)
    for name, size in expected():
        if stored[name] != size:
            message = (
                f"The weights of {model.name} don't fit its config.json: {name} is {stored[name]}, "
                f"and should be {size}. Use the config.json that was saved with them."
            )
            raise refuse("weights-misshapen", message, model.key)


def _stored_sizes(path: Path, key: str) -> dict[str, list[int]]:
    """The library's reader imports numpy, which would hold up the report of a mistake in the config."""
    size = path.stat().st_size
    with (
        path.open("rb") as file,
        suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError),
    ):
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length if length <= _LONGEST_HEADER else 0))
        header.pop("__metadata__", None)
        if size == 8 + length + max((each["data_offsets"][1] for each in header.values()), default=0):
            return {_plain_name(name): each["shape"] for name, each in header.items()}
    message = (
        f"{path} is cut short or damaged, at {size:,} bytes. Copy or download it again; "
        "in a git clone, run `git lfs pull`."
    )
    raise refuse("weights-damaged", message, key)


def _expected_sizes(shape: ModelShape, with_head: bool) -> Iterator[tuple[str, list[int]]]:
    """Experts are left to the loader: files hold them one by one, stacked or transposed."""
    for name, size in shape.root_tensors.items():
        if with_head or not name.startswith("lm_head."):
            yield name, list(size)
    for index, layer in enumerate(shape.stack):
        for name, size in layer.tensors.items():
            if "experts" not in name.split("."):
                yield f"layers.{index}.{name}", list(size)


def _plain_name(stored: str) -> str:
    """Without what a base model or a vision wrapper puts first, and with Mixtral's MLP named as usual."""
    return re.sub(r"^((language_)?model\.)+", "", stored).replace(".block_sparse_moe.", ".mlp.")
