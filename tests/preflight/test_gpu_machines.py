"""The check on machines with a faked driver, and with torch and vLLM as built for CUDA 13."""

import sysconfig
from dataclasses import replace

import pytest

from rltui_engine.machine.hardware import detect_hardware
from rltui_engine.machine.meters import GpuMeter
from rltui_engine.machine.nvml import whole_name
from rltui_engine.machine.units import GIB
from tests.support.checking import codes, message, report_for
from tests.support.fake_driver import Card, fake_driver

B200 = Card("NVIDIA B200", (10, 0))


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)


@pytest.fixture(autouse=True)
def tools(tmp_path, monkeypatch):
    """A PATH, a Python and a CUDA toolkit with all that vLLM needs."""
    for name in ("bin/gcc", "scripts/ninja", "cuda/bin/nvcc", "include/Python.h"):
        program(tmp_path / name)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(sysconfig, "get_path", lambda name, *_: str(tmp_path / name))


def detected(gpus=None):
    built = {"torch_device": "cuda", "vllm_device": "cuda", "torch_cuda": "13.0", "shm_bytes": 8 * GIB}
    return replace(detect_hardware(gpus), host_bytes=256 * GIB, host_free_bytes=256 * GIB, **built)


@pytest.mark.parametrize(
    ("file", "code", "words"),
    [
        ("bin/gcc", "compiler-missing", "a C compiler"),
        ("include/Python.h", "compiler-missing", "Python.h"),
        ("scripts/ninja", "toolkit-missing", "ninja"),
        ("cuda/bin/nvcc", "toolkit-missing", "nvcc"),
    ],
)
def test_a_tool_that_vllm_lacks_is_named_and_the_fix_needs_none(monkeypatch, tmp_path, file, code, words):
    fake_driver(monkeypatch, [B200])
    assert report_for("", detected()).findings == []
    (tmp_path / file).unlink()
    report = report_for("", detected())
    assert codes(report, "error") == [code]
    assert f"can't find {words}." in message(report, code)
    assert "transformers" in report.fix[0] or "TRITON_ATTN" in report.fix[0]


@pytest.mark.parametrize("file", ["bin/g++", "include/Python.h"])
def test_compiling_with_no_compiler_gets_a_note(monkeypatch, tmp_path, file):
    fake_driver(monkeypatch, [Card()])
    monkeypatch.delenv("CXX", raising=False)
    program(tmp_path / "bin/g++")
    settings = "rollout.backend=transformers train.compile=true"
    assert report_for(settings, detected()).findings == []
    (tmp_path / file).unlink()
    report = report_for(settings, detected())
    assert report.ok and codes(report, "note") == ["uncompiled"]
    assert report_for("rollout.backend=transformers", detected()).findings == []


def test_a_cpu_with_no_c_compiler_gets_a_note(monkeypatch, tmp_path):
    fake_driver(monkeypatch, [])
    assert "no-cpu-kernels" not in codes(report_for("cluster.device=cpu", detected()), "note")
    (tmp_path / "bin/gcc").unlink()
    report = report_for("cluster.device=cpu", detected())
    assert report.ok and "no-cpu-kernels" in codes(report, "note")


def test_older_cards_need_no_toolkit(monkeypatch, tmp_path):
    fake_driver(monkeypatch, [Card()])
    (tmp_path / "cuda/bin/nvcc").unlink()
    assert report_for("", detected()).findings == []


def test_a_driver_or_card_that_torch_is_not_built_for_is_refused(monkeypatch):
    fake_driver(monkeypatch, [Card()], "570.86", 12080)
    assert "driver to 580 or later" in message(report_for("", detected()), "driver-too-old")
    assert report_for("cluster.device=cpu", detected()).ok
    fake_driver(monkeypatch, [Card(), Card("Tesla V100-SXM2-32GB", (7, 0))])
    assert codes(report_for("", detected()), "error") == ["gpu-too-old"]
    assert report_for("", detected("0")).ok


@pytest.mark.parametrize(("name", "whole"), [("GPU-1", "GPU-1abc"), ("GPU-0abc", "GPU-0abc"), ("1", "1")])
def test_vllm_gets_the_whole_uuid(monkeypatch, name, whole):
    fake_driver(monkeypatch, [Card(), Card()])
    assert whole_name(name) == whole


def test_a_card_in_mig_mode_is_its_first_slice_and_slices_train_alone(monkeypatch):
    slices = {n: Card(f"NVIDIA H100 80GB HBM3 MIG {n}g.{n}0gb", None, total=n * 10 * GIB) for n in (2, 4)}
    fake_driver(monkeypatch, [Card(slices=slices)])
    for chosen, size in [(None, 20), ("0", 20), ("GPU-0", 20), ("MIG-04", 40)]:
        [gpu] = detected(chosen).gpus
        assert (gpu.total_bytes // GIB, gpu.capability) == (size, (9, 0))
    assert GpuMeter().read()["total_bytes"] == 20 * GIB
    report = report_for("", detected("MIG-02,MIG-04"))
    assert (codes(report, "error"), report.fix) == (["mig-slices"], ["cluster.workers=1"])
    assert codes(report, "warning") == ["vllm-on-mig"]


def test_a_gb10_plans_within_the_hosts_ram_and_offloads_nothing(monkeypatch):
    fake_driver(monkeypatch, [Card("NVIDIA GB10", (12, 1), total=None)])
    monkeypatch.setattr("rltui_engine.machine.nvml.host_memory", lambda: (6 * GIB, 120 * GIB))
    report = report_for("", detected())
    assert (report.findings, report.memory.capacity_gib) == ([], 120)
    assert report.memory.phases["train"]["other_processes"] == 6
    assert codes(report_for("", detected(), "Qwen2.5-7B-Instruct"), "error")[0] == "out-of-memory"
    assert report_for("train.offload=always", detected()).fix == ["train.offload=auto"]
    assert GpuMeter().read()["used_bytes"] == 6 * GIB
