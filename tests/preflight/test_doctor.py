from dataclasses import replace

import pytest

from rltui_engine.machine.units import MIB
from rltui_engine.preflight.doctor import Installation, advise
from tests.support.checking import machine

VERSIONS = {"torch": "2.14.0+cu130", "vllm": "0.35.0", "ray": "2.61.0", "wandb": None}
HEALTHY = Installation(
    machine("2xH100"),
    VERSIONS,
    {
        "rltui": ["torch>=2.11", "ray<2.62", "vllm>=0.32; extra == 'vllm'", "wandb; extra == 'wandb'"],
        "vllm": ["torch==2.14.0", "triton"],
    },
    torch_cuda="13.0",
    driver="580.1",
    driver_cuda="13.1",
)


@pytest.mark.parametrize(
    ("changes", "severity", "words"),
    [
        ({"versions": VERSIONS | {"torch": "2.13.0"}}, "error", "pip install 'torch==2.14.0'"),
        ({"versions": VERSIONS | {"ray": None}}, "error", "pip install 'ray<2.62'"),
        ({"versions": VERSIONS | {"ray": "3.0"}}, "warning", "3.0 is installed"),
        ({"torch_cuda": None}, "error", "CPU only"),
        ({"driver_cuda": "12.4"}, "error", "at most CUDA 12.4"),
        ({"hardware": machine("1xV100")}, "error", "CUDA 12.6"),
        ({"hardware": machine("1xB200"), "torch_cuda": "12.6"}, "error", "12.8 or later"),
        (
            {"hardware": machine(vllm_device=None), "versions": VERSIONS | {"vllm": None}},
            "warning",
            "'vllm>=0.32'",
        ),
        ({"hardware": machine("2xH100", shm_bytes=64 * MIB)}, "warning", "--shm-size"),
        ({"hardware": machine("cpu"), "driver": None}, "note", "No NVIDIA driver"),
    ],
)
def test_advice(changes, severity, words):
    finding = advise(replace(HEALTHY, **changes))[0]
    assert finding.severity == severity
    assert words in finding.message


def test_a_healthy_installation_needs_no_advice():
    assert advise(HEALTHY) == []
    assert (
        advise(replace(HEALTHY, torch_cuda="12.9", driver_cuda="12.4")) == []
    )  # minor versions are compatible
