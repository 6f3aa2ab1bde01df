"""The looks of each screen. After a change that is meant: pytest tests/app --snapshot-update"""

import pytest

from rltui.screens.compare import Compare
from rltui.screens.dashboard import Dashboard
from rltui.screens.editor import Editor
from rltui.screens.home import Home
from rltui_engine.config.loading import load_config
from tests.app.driving import hides, shows

pytestmark = pytest.mark.slow

sizes = pytest.mark.parametrize("size", [(80, 24), (120, 36)], ids=["80x24", "120x36"])


def showing(text, *keys, then=""):
    async def before(pilot):
        await shows(pilot, text)
        await pilot.press(*keys)
        await shows(pilot, then)
        await hides(pilot, "◌")
        await pilot.pause()

    return before


@pytest.fixture
def live(runs):
    runs["grpo"].cut_after(12)
    with runs["grpo"].hold_lock():
        yield


@sizes
def test_home(snap_compare, make_app, size):
    assert snap_compare(make_app(Home), terminal_size=size, run_before=showing("✓ fits", "tab"))


@sizes
def test_editor(snap_compare, make_app, size):
    app = make_app(lambda: Editor(load_config("quickstart", ["rollout.group_size=1", "train.lr=1e-5"])))
    assert snap_compare(app, terminal_size=size, run_before=showing("1 error", "ctrl+n", then="^g sets"))


@sizes
@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("1", "tied groups"),
        ("2", "Mean reward"),
        ("3", "│ answer "),
        ("4", "driver.log"),
        ("5", "Chosen"),
    ],
    ids=["overview", "metrics", "samples", "logs", "config"],
)
def test_dashboard(snap_compare, make_app, host, live, size, key, text):
    app = make_app(lambda: Dashboard(host, "grpo"))

    async def before(pilot):
        await showing("12/15", key, then=text)(pilot)
        await hides(pilot, "After the first step")
        await hides(pilot, " 0 lines")

    assert snap_compare(app, terminal_size=size, run_before=before)


@sizes
def test_split_dashboard(snap_compare, make_app, host, split_run, size):
    app = make_app(lambda: Dashboard(host, split_run.name))

    async def before(pilot):
        await showing("8/20", then="for trainers")(pilot)
        await hides(pilot, "After the first step")

    with split_run.hold_lock():
        assert snap_compare(app, terminal_size=size, run_before=before)


@sizes
def test_compare(snap_compare, make_app, host, size):
    app = make_app(lambda: Compare([(host, "grpo"), (host, "rloo")]))
    assert snap_compare(app, terminal_size=size, run_before=showing("differ"))


def test_filtered_metrics_on_a_log_scale(snap_compare, make_app, host, live):
    app = make_app(lambda: Dashboard(host, "grpo"))
    before = showing("12/15", "2", "slash", *"policy", "down", "y", then="log scale")
    assert snap_compare(app, terminal_size=(80, 24), run_before=before)


def test_light_theme(snap_compare, make_app, host, monkeypatch):
    monkeypatch.setenv("COLORFGBG", "0;15")
    app = make_app(lambda: Dashboard(host, "grpo"))
    assert snap_compare(app, terminal_size=(80, 24), run_before=showing("completed"))
