import pytest

from rltui_engine.cluster.monitor import Monitor, Timeouts
from rltui_engine.cluster.telemetry import Beat
from rltui_engine.runs.folder import RunFolder
from tests.support.runs import progress_of, written


class Scene:
    """A monitor of two ranks, and a clock that the test turns."""

    def __init__(self, path):
        self.folder = RunFolder(path)
        self.progress = progress_of(self.folder)
        self.monitor = Monitor(self.progress, range(2), Timeouts())
        self.beats = [None, None]
        self.time = 0

    def tick(self, seconds=1, done=(0, 0), silent=(), phase=None):
        for _ in range(seconds):
            self.time += 1
            for rank in {0, 1} - set(silent):
                position = (phase or self.progress.phase_number, done[rank], 10 * done[rank])
                self.beats[rank] = Beat(self.time, *position, self.time // 2, {"rank": rank}, None)
            self.monitor.observe(self.beats, 1)

    def events(self, kind):
        return written(self.folder, kind)


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    scene.progress.begin_phase("generate", 3, 8)
    for rank in range(2):
        scene.monitor.begin_call(rank, scene.progress.phase_number)
    return scene


def test_progress_is_summed_and_shown_only_when_it_changes(scene):
    scene.tick(3, done=(1, 2))
    scene.monitor.end_call(0, 4, 40)
    scene.tick(done=(3, 2))  # rank 0's beat is older than its answer
    scene.monitor.end_call(1, 4, 40)
    assert [(e["done"], e["tokens"]) for e in scene.events("phase")] == [(0, 0), (3, 30), (6, 60), (8, 80)]


def test_a_late_beat_does_not_count_towards_the_next_phase(scene):
    scene.progress.begin_phase("train", 3, 5)
    scene.tick(done=(4, 4), phase=1)
    assert scene.events("phase")[-1]["done"] == 0


def test_each_reading_becomes_one_device_event(scene):
    scene.tick(5)
    assert [event["rank"] for event in scene.events("device")] == [0, 1] * 3


@pytest.mark.parametrize(("state", "kind"), [("idle", "worker-frozen"), ("gone", "worker-died")])
def test_a_silent_worker_is_a_fault_well_within_thirty_seconds(scene, state, kind):
    scene.tick(10, silent=[1])
    assert scene.monitor.find_fault(lambda _: state) is None
    scene.tick(5, silent=[1])
    fault = scene.monitor.find_fault(lambda _: state)
    assert (fault.kind, fault.rank) == (kind, 1)


def test_a_silent_worker_that_computes_is_given_long_but_not_for_ever(scene):
    scene.monitor.observe([None, None], 800)
    assert scene.monitor.find_fault(lambda _: "busy") is None
    scene.monitor.observe([None, None], 200)
    assert scene.monitor.find_fault(lambda _: "busy").kind == "worker-frozen"


def test_while_loading_only_a_stopped_process_is_frozen(scene):
    scene.progress.begin_phase("loading", 0, 0)
    scene.tick(15, silent=[1])
    assert scene.monitor.find_fault(lambda _: "idle") is None
    scene.tick(15, silent=[1])
    assert scene.monitor.find_fault(lambda _: "stopped").kind == "worker-frozen"


def test_slow_progress_on_any_rank_is_no_stall(scene):
    for done in range(3):
        scene.tick(200, done=(0, done))
    assert scene.events("alert") == []


def test_a_stall_names_the_rank_that_has_not_answered_once(scene):
    scene.monitor.end_call(0, 4, 40)
    scene.tick(700)
    (alert,) = scene.events("alert")
    assert (alert["code"], alert["step"]) == ("no-progress", 3)
    assert "in the generate phase for 5 minutes, on rank 1." in alert["message"]


def test_loading_may_take_longer_and_a_stall_outside_a_call_is_the_drivers(tmp_path, caplog):
    scene = Scene(tmp_path)
    scene.progress.begin_phase("loading", 0, 0)
    scene.tick(600)
    assert scene.events("alert") == []
    scene.tick(600)
    assert "on the driver" in scene.events("alert")[0]["message"]
    assert "test_loading_may_take_longer" in caplog.text
