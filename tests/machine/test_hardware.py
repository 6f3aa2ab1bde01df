import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.findings import Refusal
from rltui_engine.machine.hardware import CARDS, Hardware, detect_hardware, parse_hardware
from rltui_engine.machine.units import GIB, MIB
from rltui_engine.records import decode
from tests.support.fake_driver import Card, fake_driver


@pytest.mark.parametrize(
    ("spec", "label", "count", "mib", "capability"),
    [
        ("8xA100-80G", "8 × A100 80G", 8, 81920, (8, 0)),
        ("2x8xH100-80G", "2 × 8 × H100 80G", 16, 81559, (9, 0)),
        ("h100", "1 × H100 80G", 1, 81559, (9, 0)),
        ("4Xa100-40gb", "4 × A100 40G", 4, 40960, (8, 0)),
        ("1xRTX2080Ti", "1 × RTX2080Ti", 1, 11264, (7, 5)),
        ("2x4090", "2 × RTX4090", 2, 24564, (8, 9)),
        ("1xRTX4090-24G", "1 × RTX4090", 1, 24564, (8, 9)),
        ("1xT4-16G", "1 × T4", 1, 15360, (7, 5)),
        ("1xA10G", "1 × A10G", 1, 23028, (8, 6)),
        ("8xH200-141G", "8 × H200", 8, 143771, (9, 0)),
        ("1xRTX2080Ti-22G", "1 × RTX2080Ti 22G", 1, 21176, (7, 5)),
        ("2xNew-100G", "2 × New 100G", 2, 96256, None),
        ("8xB300", "8 × B300", 8, 275040, (10, 3)),
        ("4xGB200", "4 × GB200", 4, 189471, (10, 0)),
        ("2xH100-NVL", "2 × H100 NVL", 2, 95830, (9, 0)),
        ("h200nvl", "1 × H200 NVL", 1, 143771, (9, 0)),
        ("L20", "1 × L20", 1, 46068, (8, 9)),
        ("RTX5080", "1 × RTX5080", 1, 16303, (12, 0)),
        ("1x100G", "1 × GPU 100G", 1, 96256, None),
    ],
)
def test_specs(spec, label, count, mib, capability):
    hardware = parse_hardware(spec)
    gpu = hardware.gpus[0]
    assert (hardware.label, hardware.gpu_count, gpu.total_bytes // MIB, gpu.capability) == (
        label,
        count,
        mib,
        capability,
    )
    assert decode(json.dumps(hardware.to_json()), Hardware) == hardware


def test_every_listed_card_is_found_by_its_name():
    assert {name: parse_hardware(f"1x{name}").gpus[0].total_bytes // MIB for name in CARDS} == {
        name: card.memory_mib for name, card in CARDS.items()
    }


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("1xH1000", "Did you mean"),
        ("1xZ", "1xZ-48G"),
        ("0xT4", "1 to 72"),
        ("128xH100", "4x8x"),
        ("", "Write cpu"),
    ],
)
def test_a_bad_spec_says_how_to_write_one(spec, words):
    with pytest.raises(Refusal, match=words):
        parse_hardware(spec)


@given(st.text("0128xX-GgH T4\n٣", max_size=12) | st.text())
def test_any_spec_is_parsed_or_refused(spec):
    try:
        hardware = parse_hardware(spec)
    except Refusal as refusal:
        assert refusal.findings[0].code == "bad-hardware"
    else:
        assert all(gpu.total_bytes > 0 for gpu in hardware.gpus)


@pytest.fixture
def three_gpus(monkeypatch):
    fake_driver(monkeypatch, [Card(used=0), Card(used=GIB), Card("Tesla T4", (7, 5), 2 * GIB)])


def test_detection(three_gpus):
    hardware = detect_hardware()
    assert hardware.label == "2 × H100 80G + 1 × T4"
    assert [gpu.used_bytes for gpu in hardware.gpus] == [0, GIB, 2 * GIB]
    assert 0 < hardware.host_free_bytes <= hardware.host_bytes
    assert not hardware.planned


@pytest.mark.parametrize(
    ("visible", "chosen", "indices"),
    [
        ("2,0", None, [2, 0]),
        ("", None, []),
        ("1,-1,2", None, [1]),
        ("GPU-1a", None, [1]),
        ("0", "1,2", [1, 2]),
    ],
)
def test_choosing_gpus(three_gpus, monkeypatch, visible, chosen, indices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.index for gpu in detect_hardware(chosen).gpus] == indices


@pytest.mark.parametrize("chosen", ["3", "0,0", "a", ""])
def test_gpus_that_are_not_there_are_refused(three_gpus, chosen):
    with pytest.raises(Refusal, match="out of 0,1,2"):
        detect_hardware(chosen)
