"""The transformers sampler's way into kernels.c. What they don't suit is computed by torch."""

from __future__ import annotations

import ctypes
import logging
import os
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rltui_engine.compute.products import product

log = logging.getLogger(__name__)

SIZE_MULTIPLE = 16
MOST_ROWS = 64  # with more, the wait for memory no longer counts
# Tuned for some processors, GCC loads an operand anew for each use, which takes a third longer.
_FLAGS = (
    "-O2",
    "-march=native",
    "-mtune=generic",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fopenmp",
    "-shared",
    "-fPIC",
)


@cache
def library() -> Any:
    """Built by each process for its own processor, since that takes a fraction of a second. None if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/kernels.so"
        try:
            command = [os.environ.get("CC", "gcc"), *_FLAGS, str(source), "-o", built, "-lm"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            kernels = ctypes.CDLL(built)
        except (OSError, subprocess.CalledProcessError) as problem:
            log.warning("Sampling is slower without rltui's CPU kernels, which need gcc: %s", problem)
            return None
    pointer, count, number = [ctypes.c_void_p], [ctypes.c_long], [ctypes.c_float]
    kernels.linear.argtypes = 3 * pointer + 3 * count
    kernels.rms_norm.argtypes = 3 * pointer + 2 * count + number
    kernels.attend.argtypes = 8 * pointer + 5 * count + number
    return kernels


def suits(tensor: Tensor) -> bool:
    is_readable = tensor.is_cpu and tensor.dtype == torch.float32 and tensor.shape[-1] % SIZE_MULTIPLE == 0
    return is_readable and library() is not None


def use_kernels(model: nn.Module) -> None:
    """For a model that needs no gradients."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]
        elif type(layer).__name__.endswith("RMSNorm") and hasattr(layer, "variance_epsilon"):  # Llama's kind
            layer.forward = partial(_rms_norm, layer)  # type: ignore[method-assign]


def _linear(layer: nn.Linear, rows: Tensor) -> Tensor:
    weight, bias = layer.weight, layer.bias
    columns, size = weight.shape
    count = rows.numel() // size
    if not (0 < count <= MOST_ROWS and suits(rows) and _fits(weight, rows)):
        return product(rows, weight, bias)
    rows, output = rows.contiguous(), rows.new_empty(*rows.shape[:-1], columns)
    library().linear(output.data_ptr(), rows.data_ptr(), weight.data_ptr(), count, columns, size)
    return output if bias is None else output.add_(bias)


def _rms_norm(layer: Any, rows: Tensor) -> Tensor:
    weight = layer.weight
    if not (suits(rows) and _fits(weight, rows)):
        return type(layer).forward(layer, rows)
    rows, size = rows.contiguous(), len(weight)
    output = torch.empty_like(rows)
    pointers = output.data_ptr(), rows.data_ptr(), weight.data_ptr()
    library().rms_norm(*pointers, rows.numel() // size, size, layer.variance_epsilon)
    return output


def _fits(weight: Tensor, rows: Tensor) -> bool:
    """C would read a weight of any other kind without complaint."""
    is_alike = weight.is_cpu and weight.dtype == rows.dtype and weight.shape[-1] == rows.shape[-1]
    return is_alike and weight.is_contiguous()


def attend(query: Tensor, key: Tensor, value: Tensor, cached: Tensor, rows: Tensor, scale: float) -> Tensor:
    """A token of each row in the first slots of a layer's cache. `rows` has a `Row` of kernels.c for each."""
    query, key, value = (each.transpose(1, 2).contiguous() for each in (query, key, value))
    (_, count, query_heads, _), (_, _, heads, width, size) = query.shape, cached.shape
    output, scratch = torch.empty_like(query), query.new_empty(count, query_heads, width)
    pointers = (each.data_ptr() for each in (output, query, key, value, *cached, scratch, rows))
    library().attend(*pointers, count, heads, query_heads // heads, width, size, scale)
    return output
