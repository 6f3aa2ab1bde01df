"""Whether torch and vLLM can run on these GPUs, with this driver and these tools. For doctor and check."""

import re
from collections.abc import Iterator, Sequence

from rltui_engine.findings import Finding, error, warning
from rltui_engine.machine.hardware import Gpu, Hardware

# CUDA 13 dropped the cards before Turing, and torch's builds for 12.8 and later did too.
FIRST_CUDA_WITHOUT_VOLTA = (12, 8)
FIRST_CUDA_WITH_BLACKWELL = (12, 8)
FIRST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version


def torch_findings(hardware: Hardware, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    capabilities = [gpu.capability for gpu in gpus if gpu.capability]
    if not (capabilities and hardware.torch_cuda):
        return
    built, name = _numbers(hardware.torch_cuda), f"torch is built for CUDA {hardware.torch_cuda}"
    if hardware.driver_cuda and built[0] > (runs := _numbers(hardware.driver_cuda)[0]):
        newer = f" to {FIRST_DRIVERS[built[0]]} or later" if built[0] in FIRST_DRIVERS else ""
        message = (
            f"{name}, but driver {hardware.driver} runs at most CUDA {hardware.driver_cuda}. "
            f"Update the driver{newer}, or install builds of torch and vLLM for CUDA {runs}."
        )
        yield error("driver-too-old", message)
    elif built >= FIRST_CUDA_WITHOUT_VOLTA and min(capabilities) < (7, 5):
        message = f"{name}, and may have no kernels for these cards. Install its build for CUDA 12.6."
        yield (error if built[0] >= 13 else warning)("gpu-too-old", message)
    elif built < FIRST_CUDA_WITH_BLACKWELL and max(capabilities) >= (10, 0):
        yield error("gpu-too-new", f"{name}, and these cards need its build for CUDA 12.8 or later.")


def compiler_findings(hardware: Hardware) -> Iterator[Finding]:
    if missing := [tool for tool in ("a C compiler", "Python.h") if tool in hardware.missing_tools]:
        message = (
            f"vLLM compiles C as it starts, and can't find {' or '.join(missing)}. On Debian or Ubuntu, run: "
            "apt install gcc python3-dev. Or sample with rollout.backend=transformers, which is slower."
        )
        yield error("compiler-missing", message, "rollout.backend")


def flashinfer_findings(hardware: Hardware, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """FlashInfer is vLLM's default attention on compute capability 10 alone."""
    gpu = next((gpu for gpu in gpus if gpu.capability and gpu.capability[0] == 10), None)
    missing = [tool for tool in ("ninja", "nvcc") if tool in hardware.missing_tools]
    if gpu and missing:
        message = (
            f"On the {gpu.name}, vLLM compiles its attention as it starts, and can't find "
            f"{' or '.join(missing)}. Install the CUDA toolkit (CUDA_HOME says where it is) and ninja, "
            "or set rollout.vllm_args.attention_backend=TRITON_ATTN."
        )
        yield error("toolkit-missing", message, "rollout.vllm_args")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
