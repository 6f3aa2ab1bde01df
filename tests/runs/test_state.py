import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltui.console.run_view import TextView
from rltui_engine.records import from_json, to_json
from rltui_engine.runs import summary
from rltui_engine.runs.listing import list_runs
from rltui_engine.runs.state import RunState
from rltui_engine.runs.summary import RunSummary
from tests.support.runs import append, device, finished, make_run, phase, started, step, typed

pytestmark = pytest.mark.usefixtures("own_home")

ALERT = {
    "type": "alert",
    "time": 3.0,
    "severity": "warning",
    "code": "c",
    "keys": [],
    "message": "m",
    "step": 3,
    "fix": None,
}


def fold(*events):
    state = RunState()
    state.apply_all(typed(*events))
    return state


def test_series_keep_their_own_steps_and_nulls():
    state = fold(started(), step(1, 0.1), step(2, None, policy_entropy=2.0), step(3, 0.3))
    rewards = state.metrics["reward/mean"]
    assert list(rewards.steps) == [1, 2, 3] and math.isnan(rewards.values[1])
    assert state.metrics.row(2) == {"reward/mean": None, "policy/entropy": 2.0}
    assert (state.step, state.metrics.latest("reward/mean"), state.metrics.latest("no")) == (3, 0.3, None)


def test_a_resume_supersedes_everything_beyond_its_step():
    later = [step(3), step(3) | {"type": "eval"}, {"type": "samples", "step": 3, "path": "s"}, ALERT]
    before = [started(), device(3), step(1), step(2), step(2) | {"type": "eval"}, *later]
    failed = finished("failed", code="oom", message="m", fix=["a=1"])
    assert fold(*before, failed).failure.fix == ["a=1"]
    assert fold(*before, failed, phase("starting")).status == "running"
    for ending in ([failed], []):
        state = fold(*before, *ending, phase("starting"), started(2, total=20))
        assert (state.status, state.failure, state.step, state.total_steps) == ("running", None, 2, 20)
        assert (list(state.metrics["reward/mean"].steps), list(state.evals.steps)) == ([1, 2], [2])
        assert not (state.samples or state.alerts or state.devices)


def test_devices_keep_peaks_and_phases_their_start():
    state = fold(device(used=5), device(used=90), device(used=7), device(1))
    assert (state.devices[0].used_bytes, state.devices[0].peak_bytes, len(state.devices)) == (7, 90, 2)
    state = fold(phase("generate", time=3), phase("generate", time=8, done=4))
    assert (state.phase.since, state.phase.done) == (3, 4)


def test_time_left_counts_down_and_ignores_the_pause_before_a_resume():
    events = [started(), step(1, time=10), step(2, time=20), step(3, time=30)]
    assert fold(*events).seconds_left == 70
    assert fold(*events, device(time=34)).seconds_left == 66
    resumed = fold(*events, finished("stopped"), started(3, time=9000), step(4, time=9002, time_step=2))
    assert resumed.seconds_left == 12
    assert fold(started()).seconds_left is None


JUNK = st.sampled_from(
    [None, True, -1, 10**30, 1e308, "x", "", [], ["x"], [[]], {}, {"a": "b"}, {"a": 10**400}]
)
REAL = [
    started(),
    step(1),
    step(2) | {"type": "eval"},
    phase("train", total=5),
    device(),
    ALERT,
    finished("failed"),
]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(REAL), st.integers(0, 20), JUNK), max_size=25))
def test_no_malformed_event_breaks_the_state_or_the_console(mutations):
    view = TextView("r")
    mutated = (event | {list(event)[1:][at % (len(event) - 1)]: junk} for event, at, junk in mutations)
    view.show(typed(*mutated), True)
    view.show(typed({"type": "from-the-future"}, step(5, 0.25) | {"new": 1}), True)
    view.close(ended=True)
    assert view.state.metrics.latest("reward/mean") == 0.25


def test_runs_are_listed_newest_first_with_their_status():
    make_run("done", started(), step(1, 0.75), finished(), overrides=["train.lr=1e-3"])
    make_run("killed", started(), step(1), step(2))
    with make_run("live", started(), finished("stopped")).hold_lock():
        live, killed, done = list_runs()
    assert (live.status, killed.status, killed.code, killed.step) == ("running", "failed", "driver-died", 2)
    assert (done.status, done.reward, done.pid, done.overrides) == (
        "completed",
        0.75,
        None,
        ["train.lr=0.001"],
    )
    assert from_json(to_json(done) | {"new": 1}, RunSummary) == done


def test_a_long_run_is_summarised_exactly_from_a_few_of_its_lines(monkeypatch):
    steps = [event for n in range(1, 3001) for event in (phase("train", n), step(n, n / 3000))]
    folder = make_run("long", started(total=4000), *steps, started(2000, total=5000), step(2001, 0.9))
    append(folder, step(2001, 0.8) | {"type": "eval"}, *[device()] * 3000)
    info = folder.path / "run.json"
    info.write_text(
        info.read_text().replace(
            '"offset": 0', f'"offset": {folder.read("events.jsonl").index(b"5000,") - 200}'
        )
    )
    parsed, parse = [], summary.parse_events
    monkeypatch.setattr(summary, "parse_events", lambda data: parsed.append(len(data)) or parse(data))
    [run] = list_runs()
    assert (run.step, run.total_steps, run.reward, run.eval_reward) == (2001, 5000, 0.9, 0.8)
    assert run.rewards == sorted(run.rewards) and 40 < len(run.rewards) <= 60
    assert run.rewards[len(run.rewards) // 2] == pytest.approx(1 / 3, abs=0.05)
    assert sum(parsed) < folder.events_size() / 8


FIRST_LAUNCH = [phase("starting", 0, 100), started(time=105), step(1, time=110)]


@pytest.mark.parametrize(
    ("earlier", "seconds"),
    [
        ([*FIRST_LAUNCH, finished("stopped", 1, 112)], 12),
        ([*FIRST_LAUNCH, phase("sync", 2, 111)], 11),  # killed
        ([*FIRST_LAUNCH, {"type": "forked", "time": 999.0, "parent": "p", "step": 1}], 0),
        ([phase("queued", 0, 100)], 0),
        ([phase("queued", 0, 100), finished("stopped", 0, 500)], 0),
    ],
)
def test_a_run_took_the_time_of_all_its_own_launches(earlier, seconds):
    state = RunState()
    last = [phase("starting", 0, 999), started(1, time=1005), step(2, time=1010), finished(step=2, time=1019)]
    state.apply_all(typed(*earlier, *last))
    assert state.seconds_taken == seconds + 20
