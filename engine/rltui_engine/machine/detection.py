"""Finds which training libraries are installed, and for which device, without importing them."""

import importlib.util
import re
from pathlib import Path


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _package_file(package: str, name: str) -> str | None:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    try:
        return Path(spec.origin).with_name(name).read_text()
    except OSError:
        return ""


def torch_cuda_version() -> str | None:
    match = re.search(
        r"""^cuda\b.*= ['"]([\d.]+)""", _package_file("torch", "version.py") or "", re.MULTILINE
    )
    return match[1] if match else None


def torch_device() -> str | None:
    return ("cuda" if torch_cuda_version() else "cpu") if is_installed("torch") else None


def vllm_device() -> str | None:
    """vLLM's kernels are built against torch's, so its device is torch's unless its version says CPU."""
    version = _package_file("vllm", "_version.py")
    if version is None:
        return None
    return "cpu" if re.search(r"[+.]cpu", version) else torch_device()
