"""Finds which training libraries are installed, and for which device, without importing them."""

import importlib.util
import os
import re
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _package_file(package: str, name: str) -> str | None:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    try:
        return (Path(spec.origin).parent / name).read_text("utf-8")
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


def missing_kernels() -> tuple[str, ...]:
    """The packages that transformers would take Gated DeltaNet's kernels from, as pip names them."""
    packages = {"fla": "flash-linear-attention", "causal_conv1d": "causal-conv1d"}
    return tuple(package for module, package in packages.items() if not is_installed(module))


def vllm_parameters() -> dict[str, str]:
    """What the installed vLLM's `LLM` takes, each with its type as written in the source."""
    fields = _declared("engine/arg_utils.py", r"^class EngineArgs\b(.*?)^    def ", indent=4)
    return fields and fields | _declared("entrypoints/llm.py", r"^    def __init__\((.*?)^    \)", indent=8)


def _declared(file: str, block: str, indent: int) -> dict[str, str]:
    found = re.search(block, _package_file("vllm", file) or "", re.MULTILINE | re.DOTALL)
    return dict(
        re.findall(rf"^ {{{indent}}}(\w+): (.*?)(?: = .*|,)?$", found[1] if found else "", re.MULTILINE)
    )


def worker_path(environment: Mapping[str, str]) -> str:
    """PATH with this Python's own programs, such as ninja, even if its environment was never activated."""
    return os.pathsep.join([environment.get("PATH") or os.defpath, sysconfig.get_path("scripts")])


def missing_tools() -> tuple[str, ...]:
    """What vLLM compiles with and can't find here, each looked for as Triton or FlashInfer does."""
    path, variables = worker_path(os.environ), os.environ
    compilers = [variables["CC"]] if "CC" in variables else ["gcc", "clang"]
    toolkit = variables.get("CUDA_HOME") or variables.get("CUDA_PATH")
    nvcc = [f"{toolkit}/bin/nvcc"] if toolkit else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    programs = {"a C compiler": compilers}
    if not is_installed("flashinfer_jit_cache"):  # its kernels, compiled beforehand
        programs |= {"ninja": ["ninja"], "nvcc": nvcc}
    missing = [tool for tool, names in programs.items() if not any(shutil.which(n, path=path) for n in names)]
    return (*missing, *([] if _has_python_headers() else ["Python.h"]))


def has_compiler() -> bool:
    """Whether torch.compile can build its kernels."""
    return bool(shutil.which(os.environ.get("CXX", "g++"))) and _has_python_headers()


def _has_python_headers() -> bool:
    return Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists()
