"""NVML's calls are faked, since the tests run without a GPU's driver."""

import queue
import threading
from types import SimpleNamespace

import pynvml
import pytest

from rltui_engine.cluster.base import Progress
from rltui_engine.cluster.rank import Rank
from rltui_engine.cluster.telemetry import Telemetry
from rltui_engine.machine.meters import CpuMeter, GpuMeter


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def unready(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_UNINITIALIZED)


@pytest.fixture
def used(monkeypatch):
    """Memory in use on each of two GPUs, by UUID."""
    used = {"GPU-a": 10, "GPU-b": 30}
    fakes = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByIndex": list(used).__getitem__,
        "nvmlDeviceGetHandleByUUID": lambda uuid: uuid,
        "nvmlDeviceGetUUID": lambda handle: handle,
        "nvmlDeviceGetName": lambda handle: f"card {handle}",
        "nvmlDeviceGetMemoryInfo": lambda handle, version=None: SimpleNamespace(used=used[handle], total=80),
        "nvmlDeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=97),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(pynvml, name, fake)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    return used


def torch_cuda(uuid, reserved):
    def statistics(_):
        assert threading.current_thread() is threading.main_thread(), "this can deadlock beside vLLM"
        return {"reserved_bytes": {"all": reserved}}

    properties = SimpleNamespace(uuid=uuid, name="torch's name", total_memory=80)
    return SimpleNamespace(get_device_properties=lambda _: properties, memory_stats_as_nested_dict=statistics)


@pytest.mark.parametrize("visible", ["1", "GPU-b"])
def test_the_workers_own_gpu_is_read_before_torch_is_there(used, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    expected = {
        "name": "card GPU-b",
        "used_bytes": 30,
        "peak_bytes": 30,
        "total_bytes": 80,
        "utilization": 0.97,
    }
    assert GpuMeter().read() == expected


def test_torch_corrects_the_gpu_and_adds_a_peak_between_readings_once(used):
    meter, reserved = GpuMeter(), {"current": 5, "peak": 45}
    meter.use_torch(torch_cuda("a", reserved))
    assert (meter.read()["used_bytes"], meter.read()["peak_bytes"]) == (10, 50)
    used["GPU-a"] = 35  # vLLM woke, after torch's peak was over
    meter.after_call()
    assert meter.read()["peak_bytes"] == 50


@pytest.mark.parametrize(("has_nvml", "peak"), [(True, 50), (False, 45)])
def test_only_the_workers_own_thread_asks_torch(used, monkeypatch, has_nvml, peak):
    if not has_nvml:
        monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", unready)
    rank, reserved, beats = Rank(), {"current": 5, "peak": 5}, queue.Queue()
    rank._meter = GpuMeter()
    rank._meter.use_torch(torch_cuda("a", reserved))
    rank.telemetry = Telemetry(0, rank._meter, rank.progress, beats.put)
    rank.worker = SimpleNamespace(update=lambda: reserved.update(peak=45))
    rank.call(1, "update", ())
    rank.telemetry.start()
    rank.telemetry.stop()
    assert beats.get(timeout=10).device["peak_bytes"] == peak


def test_what_nvml_cannot_say_is_null(used, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", unsupported)
    reading = GpuMeter().read()
    assert (reading["utilization"], reading["used_bytes"]) == (None, 30)


def test_without_nvml_torch_gives_the_figures(used, monkeypatch):
    for name in ("nvmlInit", "nvmlDeviceGetHandleByIndex", "nvmlDeviceGetHandleByUUID"):
        monkeypatch.setattr(pynvml, name, unsupported)
    meter = GpuMeter()
    assert meter.read()["used_bytes"] is None
    meter.use_torch(torch_cuda("a", {"current": 5, "peak": 7}))
    assert [meter.read()[field] for field in ("used_bytes", "peak_bytes", "total_bytes")] == [5, 7, 80]


def test_on_cpu_the_device_is_the_workers_ram():
    meter = CpuMeter(1)
    before = meter.read()["used_bytes"]
    ballast = b"x" * 2**26
    reading = meter.read()
    assert before + len(ballast) * 0.9 < reading["used_bytes"] <= reading["peak_bytes"]


def test_the_heart_beats_on_when_the_meter_fails():
    beats, heard = [], threading.Event()
    meter = SimpleNamespace(read=unsupported)
    telemetry = Telemetry(0, meter, Progress(done=2), lambda beat: (beats.append(beat), heard.set()))
    telemetry.start()
    assert heard.wait(10)
    telemetry.stop()
    assert (beats[0].device, beats[0].done) == (None, 2)
