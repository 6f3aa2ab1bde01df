"""Builds the kernels. Where that fails, or a tensor doesn't suit them, torch computes the same."""

from __future__ import annotations

import ctypes
import logging
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger(__name__)

SIZE_MULTIPLE = 16
FLAGS = (
    "-O2",
    "-march=native",
    "-mtune=generic",  # tuned for Zen, GCC loads an operand anew for each use, which takes a third longer
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fopenmp",
)
# How many pointers, longs and floats each takes, in that order.
ARGUMENTS = {
    "linear": (3, 3, 0),
    "project": (9, 4, 1),
    "finish_layer": (9, 4, 1),
    "attend_to_cache": (8, 5, 1),
    "attend_by_segment": (10, 7, 1),
}


@cache
def library() -> Any:
    """Each process builds it for its own processor, since that takes under a second. None if it can't."""
    with tempfile.TemporaryDirectory() as folder:
        sources, built = sorted(Path(__file__).parent.glob("*.c")), f"{folder}/kernels.so"
        command = [os.environ.get("CC", "gcc"), *FLAGS, "-shared", "-fPIC", "-o", built]
        try:
            subprocess.run([*command, *sources, "-lm"], check=True)
            kernels = ctypes.CDLL(built)
        except (OSError, subprocess.CalledProcessError) as problem:
            log.warning("This worker is slower without rltui's CPU kernels, which need gcc: %s", problem)
            return None
    for name, (pointers, longs, floats) in ARGUMENTS.items():
        types = [ctypes.c_void_p] * pointers + [ctypes.c_long] * longs + [ctypes.c_float] * floats
        getattr(kernels, name).argtypes = types
    return kernels


def can_compute(dtype: torch.dtype, *sizes: int) -> bool:
    """`sizes` are those of last dimensions."""
    is_readable = dtype == torch.float32 and all(size % SIZE_MULTIPLE == 0 for size in sizes)
    return is_readable and library() is not None


def suits(tensor: Tensor) -> bool:
    return tensor.is_cpu and can_compute(tensor.dtype, tensor.shape[-1])


def addresses(*tensors: Tensor | None) -> list[int | None]:
    """The caller keeps each tensor alive, and sees that it is contiguous."""
    return [None if each is None else each.data_ptr() for each in tensors]
