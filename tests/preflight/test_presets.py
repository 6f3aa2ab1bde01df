from pathlib import Path

import pytest

from rltui_engine.config.catalogue import read_preset
from rltui_engine.config.presets import SHIPPED_PRESETS
from rltui_engine.machine.hardware import parse_hardware
from rltui_engine.preflight.check import check
from tests.support.checking import codes

SHIPPED = sorted(SHIPPED_PRESETS.glob("*.yaml"))
PAGE = Path(__file__).parents[2] / "docs" / "presets.md"


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_each_preset_passes_on_its_own_hardware(path, models):
    preset = read_preset(path.stem, path)
    # The model's figures stand in for the hub; with --hardware, data on the hub is not fetched.
    draft = preset.draft.with_values(
        {"model.name": str(models / preset.draft.config.model.name.split("/")[1])}
    )
    report = check(draft, parse_hardware(preset.hardware), preset.purpose)
    assert [each.message for each in report.findings if each.severity != "note"] == []
    assert codes(report, "note") == ["not-checked"]
    assert report.memory
    assert "description:" in path.read_text()
    assert f"| `{preset.name}` | `{preset.hardware}` |" in PAGE.read_text()
