import pytest

from rltui.screens.dashboard import Dashboard
from rltui.screens.home import Home
from tests.app.driving import burst, hides, screen_text, shows, until
from tests.app.machines import GPU_BOX, FixedHost

pytestmark = pytest.mark.slow


@pytest.fixture
def app(make_app):
    return make_app(Home)


async def test_enter_runs_the_quickstart(app, host):
    async with app.run_test() as pilot:
        await shows(pilot, "› quickstart")
        await pilot.press("enter")
        await shows(pilot, "[1 Overview]")
        await pilot.press("escape")
        await shows(pilot, "Start from a preset")
    assert [(verb, draft.source) for verb, draft in host.asked] == [("launch", "quickstart")]


async def test_a_preset_that_does_not_fit_opens_in_the_editor(app, host):
    async with app.run_test() as pilot:
        await shows(pilot, "✗ no GPU")
        await pilot.press("down", "enter")
        await shows(pilot, "Findings", "error")
    assert host.asked == []


async def test_filter_clone_compare_and_delete(app, runs):
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "✓ completed")
        await pilot.press("tab", "space", "c")
        await shows(pilot, "rltui › compare", "differ")
        assert "train.prompts_per_step" not in screen_text(app)
        await pilot.press("escape", "escape", "slash", *"rloo", "enter", "e")
        await shows(pilot, "a copy of rloo")
        assert app.screen.editing.draft.config == runs["rloo"].requested().config
        await pilot.press("escape", "d", "enter")
        assert runs["rloo"].path.exists()
        await pilot.press("d", "y")
        await shows(pilot, "No run matches")
    assert (runs["grpo"].path.exists(), runs["rloo"].path.exists()) == (True, False)


async def test_a_filter_typed_in_a_burst_deletes_nothing(app, runs):
    async with app.run_test() as pilot:
        await shows(pilot, "✓ completed")
        burst(app, "tab", "slash", *"dyq", *["backspace"] * 3, *"rloo", "down", "d")
        await shows(pilot, "Delete rloo?")
        burst(app, "n", "escape", "t", *"dyq", "escape", "question_mark")
        await shows(pilot, "Run: delete it; asks first")
    assert all(run.path.exists() for run in runs.values())


async def test_a_live_run_can_be_stopped_but_not_deleted(app, runs, host):
    runs["grpo"].cut_after(3)
    with runs["grpo"].hold_lock():
        async with app.run_test() as pilot:
            await shows(pilot, "1 running")
            await pilot.press("tab", "d", "r", "x", "n")
            await until(pilot, lambda: host.asked == [("stop", "grpo", True)])


async def test_the_target_is_picked_from_the_ssh_config(app, monkeypatch):
    monkeypatch.setattr("rltui.screens.targets.ssh_aliases", lambda: ["gpu-a", "gpu-b"])
    app.hosts["gpu-a"] = FixedHost("gpu-a", GPU_BOX)
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "✗ no GPU")
        await pilot.press("t")
        await shows(pilot, "gpu-a", "gpu-b")
        await pilot.press(*"-oBad", "enter")
        assert app.target.name == "local"
        await pilot.press("t", "down", "enter")
        await shows(pilot, "gpu-a · 2 × H100 80G")
        await until(pilot, lambda: "grpo-gsm8k-0.5b 1 GPU ✓ fits" in " ".join(screen_text(app).split()))


async def test_a_host_that_hangs_or_is_down_holds_up_nothing(make_app):
    box = FixedHost("gpu-a", GPU_BOX)
    first = make_app(Home)
    first.target = first.hosts["gpu-a"] = box
    async with first.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "2 × H100")

    box.answers.clear()
    app = make_app(Home)
    app.hosts["gpu-a"] = box
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "✓ completed", "✓ fits", "? offline")
        box.is_down = True
        box.answers.set()
        await pilot.press("slash", *"gpu-a", "enter")
        await shows(pilot, "gpu-a can't be reached")
        await pilot.press("d", "y")
        await hides(pilot, "offline")


async def test_the_newest_runs_show_while_the_older_ones_are_read(app, host, runs, monkeypatch):
    monkeypatch.setattr("rltui.screens.home_feed.FIRST_RUNS", 1)
    runs["rloo"].events.touch()
    host.answers.clear()
    async with app.run_test(size=(120, 36)) as pilot:
        await shows(pilot, "reading older ones", "✓ completed")
        assert [each.run.name for each in app.screen.runs.items] == ["rloo"]
        host.answers.set()
        await hides(pilot, "reading older ones")
        assert len(app.screen.runs.items) == 2


async def test_a_clone_of_a_hosts_run_names_the_files_here_and_not_their_copies(make_app, runs, tmp_path):
    (data := tmp_path / "rows.csv").write_text("prompt,answer\n1+1,2\n")
    sent = "/far/sent/" + "0f" * 16
    (runs["grpo"].path / "requested.yaml").write_text(f"data: {{train: {sent}{data}, eval: {sent}/gone.csv}}")
    app = make_app(lambda: Dashboard(FixedHost("gpu-a"), "grpo"))
    async with app.run_test() as pilot:
        await shows(pilot, "completed")
        await pilot.press("e")
        await shows(pilot, "a copy of grpo")
        cloned = app.screen.editing.draft.config.data
    assert (cloned.train, cloned.eval) == ([str(data)], [f"{sent}/gone.csv"])
