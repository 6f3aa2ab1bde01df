from dataclasses import replace

import pytest

from rltui_engine.machine.units import MIB
from rltui_engine.preflight.doctor import Installation, advise
from tests.support.checking import machine


def cuda_13(spec="2xH100", **changes):
    return machine(spec, **{"torch_cuda": "13.0", "driver": "580.1", "driver_cuda": "13.1"} | changes)


VERSIONS = {"torch": "2.14.0+cu130", "vllm": "0.35.0", "ray": "2.61.0", "wandb": None}
HEALTHY = Installation(
    cuda_13(),
    VERSIONS,
    {
        "rltui": ["torch>=2.11", "ray<2.62", "vllm>=0.32; extra == 'vllm'", "wandb; extra == 'wandb'"],
        "vllm": ["torch==2.14.0", "triton"],
    },
)


@pytest.mark.parametrize(
    ("changes", "severity", "words"),
    [
        ({"versions": VERSIONS | {"torch": "2.13.0"}}, "error", "pip install 'torch==2.14.0'"),
        ({"versions": VERSIONS | {"ray": None}}, "error", "pip install 'ray<2.62'"),
        ({"versions": VERSIONS | {"ray": "3.0"}}, "warning", "3.0 is installed"),
        ({"hardware": cuda_13(torch_cuda=None)}, "error", "CPU only"),
        ({"hardware": cuda_13(driver_cuda="12.4")}, "error", "at most CUDA 12.4"),
        ({"hardware": cuda_13("1xV100")}, "error", "CUDA 12.6"),
        ({"hardware": cuda_13("1xB200", torch_cuda="12.6")}, "error", "12.8 or later"),
        (
            {"hardware": cuda_13(vllm_device=None), "versions": VERSIONS | {"vllm": None}},
            "warning",
            "'vllm>=0.32'",
        ),
        ({"hardware": cuda_13(shm_bytes=64 * MIB)}, "warning", "--shm-size"),
        ({"hardware": cuda_13(missing_tools=("Python.h",))}, "error", "python3-dev"),
        ({"hardware": cuda_13("1xB200", missing_tools=("nvcc",))}, "error", "can't find nvcc"),
        ({"hardware": machine("cpu")}, "note", "No NVIDIA driver"),
    ],
)
def test_advice(changes, severity, words):
    finding = advise(replace(HEALTHY, **changes))[0]
    assert finding.severity == severity
    assert words in finding.message


def test_a_healthy_installation_needs_no_advice():
    assert advise(HEALTHY) == []
    assert (
        advise(replace(HEALTHY, hardware=cuda_13(torch_cuda="12.9", driver_cuda="12.4"))) == []
    )  # minor versions are compatible
