"""The API as users install it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_wheel_is_typed_and_checks_a_preset_outside_the_checkout(tmp_path, monkeypatch):
    build = pytest.importorskip("hatchling.build")
    monkeypatch.chdir(ROOT)
    shutil.unpack_archive(tmp_path / build.build_wheel(str(tmp_path)), site := tmp_path / "site", "zip")
    assert (site / "rltui" / "py.typed").exists() and (site / "rltui_engine" / "py.typed").exists()
    assert {".c", ".h"} <= {each.suffix for each in (site / "rltui_engine/compute/kernels").iterdir()}
    code = "import rltui; print(rltui.__file__, rltui.check('quickstart', {'seed': -1}))"
    variables = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=variables, text=True)
    assert said.startswith(str(site)) and "seed must be a whole number" in said
