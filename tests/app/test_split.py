"""Runs whose workers are split into trainers and samplers, on the screen and in plain output."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.console.run_view import TextView
from rltui.drawing import health, timelines
from rltui.drawing.devices import draw_devices
from rltui.drawing.lines import text_of, width_of
from rltui.drawing.status import run_header
from rltui.state.snapshots import Snapshot
from rltui.state.watching import Details
from rltui_engine.runs.events import parse_events
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.info import RunInfo
from rltui_engine.runs.state import Device, RunState
from tests.support.runs import device, finished, make_run, phase, started, step, typed

GIB = 2**30


def fold(*events):
    state = RunState()
    state.apply_all(typed(*events))
    return state


def split_step(number, wait, train, generate, sampler_wait):
    times = {"wait": wait, "train": train, "generate": generate, "sampler_wait": sampler_wait}
    return step(number, time_step=1 + wait + train, **{f"time_{name}": times[name] for name in times})


def test_each_role_keeps_its_own_phase_and_clock():
    events = [
        phase("train", time=1, role="trainer"),
        phase("generate", time=2, role="sampler"),
        phase("train", time=3, done=5, role="trainer"),
        phase("generate", time=4, tokens=9, role="sampler"),
    ]
    state = fold(started(), *events)
    assert (state.phase.name, state.phase.since, state.phase.done) == ("train", 1, 5)
    assert (state.sampler_phase.name, state.sampler_phase.since) == ("generate", 2)
    assert fold(started(), *events, phase("starting")).sampler_phase is None
    late = fold(started(), *events, finished("stopped"), phase("wait", role="sampler"))
    assert (late.status, late.phase, late.sampler_phase) == ("stopped", None, None)


def test_a_dead_driver_is_placed_by_the_trainers_phase(host):
    make_run("r", started(), phase("train", role="trainer"), phase("wait", role="sampler"))
    assert "in the train phase" in Follower(host, "r").poll()[-1].message


@pytest.mark.parametrize("width", [78, 118])
def test_the_header_says_what_both_sides_do(width):
    state = fold(
        started(), phase("wait", done=8, total=32, role="trainer"), phase("generate", role="sampler")
    )
    header = text_of(run_header(Snapshot("a-run", "a-run", state, None, None, None, None, True), 1, width))
    assert "● waiting 8/32 · samplers generating" in header


@pytest.mark.parametrize(
    ("times", "lanes", "verdict"),
    [
        ((6, 3, 9, 0), ("═······━━━", "═━━━━━━━━━"), "trainers wait 60% for samplers"),
        ((0, 9, 2, 7), ("═━━━━━━━━━", "═━━·······"), "samplers wait 70% for trainers"),
        ((4, 5, 4, 5), ("═····━━━━━", "═━━━━·····"), "both wait 50% for each other"),
        ((7, 2, 1, 8), ("═·······━━", "═━········"), "both wait 80% for rewards"),
        ((1, 8, 8, 1), ("═·━━━━━━━━", "═━━━━━━━━·"), "both sides are busy"),
    ],
)
def test_a_step_is_two_timelines_and_a_verdict(times, lanes, verdict):
    *_, trainers, samplers, _, said = map(
        text_of, health.throughput_rows(fold(split_step(1, *times)), None, 31)
    )
    assert (trainers.split()[:2], samplers.split()[:2]) == (["trainers", lanes[0]], ["samplers", lanes[1]])
    assert said == f"lately {verdict}"


def test_the_verdict_is_steady_while_samplers_work_in_every_other_step():
    state = fold(*(split_step(n, 0, 9, 9 * (n % 2), 9 - 9 * (n % 2)) for n in range(1, 8)))
    said = {text_of(timelines.verdict(state, cursor)) for cursor in range(4, 8)}
    assert said == {"lately samplers wait 45% for trainers"}


def test_the_cursor_shows_each_step_as_it_ran():
    state = fold(split_step(1, 1, 1, 1, 1), step(2, time_step=3, time_wait=0, time_train=2, time_generate=1))
    assert [bool(timelines.waits_at(state, cursor)) for cursor in (0, 1, 2, None)] == [
        False,
        True,
        False,
        False,
    ]


@given(st.lists(st.floats(-1e9, 1e9) | st.none(), min_size=5, max_size=5), st.integers(38, 120))
def test_any_times_fit_their_panel(times, width):
    names = ("step", "wait", "train", "generate", "sampler_wait")
    state = fold(step(1, **{f"time_{name}": time for name, time in zip(names, times, strict=True)}))
    if waits := timelines.waits_at(state, None):
        bars = [row[1:-2] for row in timelines.lanes(waits, width)]
        assert list(map(width_of, bars)) == [width - 21] * 2
        assert timelines.verdict(state, None)


def test_staleness_and_groups_set_aside_show_only_in_runs_that_have_them():
    def labels(*values):
        steps = (step(n, rollout_staleness=each, groups_dropped=each) for n, each in enumerate(values, 1))
        return [row[0][0].strip() for row in health.health_rows(fold(*steps), None, 40)]

    assert (labels(0, 0), labels(0, 2, 0)) == ([], ["staleness", "set aside"])


def split_devices(count, samplers):
    roles = ["trainer"] * (count - samplers) + ["sampler"] * samplers
    return [
        Device(rank, f"node-{rank // 8}", 1, "H100", 8 * GIB, 8 * GIB, 80 * GIB, 0.98, role=role)
        for rank, role in enumerate(roles)
    ]


def test_each_device_has_its_role_and_that_roles_plan():
    planned = {"trainer": 20 * GIB, "sampler": 72 * GIB}.get
    trainer, sampler = map(text_of, draw_devices(split_devices(2, 1), planned, 76, 2))
    assert (trainer[:10], sampler[:10]) == ("0 trainer ", "1 sampler ")
    assert trainer.index("┃") + 20 < sampler.index("┃")


def test_a_node_with_both_roles_has_a_line_for_each():
    lines = "\n".join(map(text_of, draw_devices(split_devices(32, 12), lambda role: None, 76, 4)))
    assert (lines.count("T ▂"), lines.count("S ▂"), lines.count("node-2"), lines.count("▂")) == (3, 2, 2, 32)


@given(st.integers(2, 64), st.sampled_from([(76, 1), (76, 4), (74, 8), (200, 5)]), st.data())
def test_any_split_fits_its_panel(count, size, data):
    devices = split_devices(count, data.draw(st.integers(1, count - 1)))
    lines = draw_devices(devices, lambda role: GIB, *size)
    assert len(lines) <= size[1]
    assert all(width_of(line) <= size[0] for line in lines)


@pytest.mark.parametrize("memory", [None, {"roles": []}, {"roles": {"sampler": {"peak_gib": "x"}}}])
def test_a_plan_without_that_role_has_no_mark(memory):
    assert Details(RunInfo(memory=memory)).planned_bytes("sampler") is None


def test_plain_output_of_a_real_run_has_roles_staleness_and_waits(split_run, capsys):
    TextView("r").show(parse_events(split_run.events.read_bytes()), caught_up=True)
    lines = capsys.readouterr().out.splitlines()
    assert lines.count("1 trainer (rank 0) · 1 sampler (rank 1)") == 1
    assert all(words in lines[-1] for words in ("step  8/20", "stale ", "samplers wait "))
    assert max(map(len, lines)) < 80


def test_plain_output_names_the_roles_again_after_a_resume(capsys):
    def launch(time, *roles):
        reports = [device(rank, time=time, role=role) for rank, role in enumerate(roles)]
        return [phase("starting", time=time), started(time=time) | {"workers": 3}, *reports, *reports]

    first, second = launch(1, "trainer", "trainer", "sampler"), launch(200, "trainer", "sampler", "sampler")
    TextView("r").show(typed(*first, finished("stopped"), *second), caught_up=True)
    assert [line for line in capsys.readouterr().out.splitlines() if "rank" in line] == [
        "2 trainers (ranks 0–1) · 1 sampler (rank 2)",
        "1 trainer (rank 0) · 2 samplers (ranks 1–2)",
    ]
