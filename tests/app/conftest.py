import json
import shutil
import threading
import time
from pathlib import Path

import pytest

from rltui.app import Rltui
from rltui_engine.findings import refuse
from rltui_engine.runs.folder import RunFolder
from tests.app.machines import FixedHost
from tests.support.model_figures import FIGURES, write_config_json

RECORDED = Path(__file__).parent / "recorded"


@pytest.fixture(autouse=True)
def same_everywhere(tmp_path, home, monkeypatch):
    """No theme, time zone, cache or SSH config of whoever runs the tests."""
    for name in ("NO_COLOR", "COLORFGBG", "VISUAL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RLTUI_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def host(tmp_path, monkeypatch):
    """This machine's runs, with fixed hardware and the hub's config.json files from the test's own copies."""

    def model_folder(model, needs):
        if model.name not in FIGURES:
            raise refuse("model-missing", f"There is no model {model.name}.", "model.name")
        return write_config_json(tmp_path / "hub" / str(threading.get_ident()), model.name)

    def read_config(model):
        return json.loads((model_folder(model, "config") / "config.json").read_text())

    monkeypatch.setattr("rltui_engine.preflight.facts.read_config", read_config)
    monkeypatch.setattr("rltui_engine.models.side.model_folder", model_folder)
    monkeypatch.setattr("rltui_engine.preflight.facts.logout_findings", list)
    monkeypatch.setattr("rltui_engine.preflight.facts._with_disk", lambda facts, config: facts)
    return FixedHost()


class Recorded(RunFolder):
    def read_events(self):
        return [json.loads(line) for line in self.events.read_text().splitlines()]

    def cut_after(self, step):
        """Takes away what came after this step's event, and returns it."""
        events = self.read_events()
        end = next(i for i, each in enumerate(events) if (each["type"], each.get("step")) == ("step", step))
        self.events.write_text("")
        self.append(*events[: end + 1])
        return events[end + 1 :]

    def append(self, *events):
        with self.events.open("a") as file:
            file.writelines(json.dumps(each) + "\n" for each in events)


@pytest.fixture
def runs(home):
    """Two real runs of the quickstart, by name. Only grpo has samples, and only of steps 2, 3, 12 and 15."""
    shutil.copytree(RECORDED, home / "runs")
    return {path.name: Recorded(path) for path in (home / "runs").iterdir()}


@pytest.fixture
def split_run(home, runs):
    """A real quickstart with one trainer and one sampler at staleness 2, cut off in its ninth step."""
    shutil.copytree(RECORDED.with_name("recorded-split"), home / "runs", dirs_exist_ok=True)
    return runs.setdefault("split-s0", Recorded(home / "runs" / "split-s0"))


@pytest.fixture
def make_app(host, runs):
    """An app whose clock stands just after the newest recorded event."""

    def make(first_page):
        now = max(each.read_events()[-1].get("time", 0) for each in runs.values()) + 1
        return Rltui(first_page, host, clock=lambda: now)

    return make
