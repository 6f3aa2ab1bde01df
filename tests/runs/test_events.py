import json
import math
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.records import to_json
from rltui_engine.runs import follow
from rltui_engine.runs.events import FinishedEvent, PhaseEvent, RowsEvent, StepEvent, parse_events
from rltui_engine.runs.follow import Follower
from rltui_engine.runs.samples import StoredGroup, StoredResponse, read_samples, write_samples
from rltui_engine.runs.source import FolderSource
from rltui_engine.runs.thinning import Thinner
from rltui_engine.runs.writer import EventWriter
from tests.support.runs import append, device, finished, make_run, phase, started, step, typed, written

pytestmark = pytest.mark.usefixtures("own_home")


def drain(follower):
    events = follower.poll()
    while not follower.caught_up:
        events += follower.poll()
    return events


def test_non_finite_numbers_are_null_and_numpy_values_plain():
    import numpy as np

    folder = make_run("r")
    EventWriter(folder).emit(StepEvent(np.int64(1), {"a": math.nan, "b": np.float32("inf"), "c": 1.5}))
    event = json.loads(folder.events.read_text(), parse_constant=pytest.fail)
    assert (event["step"], event["metrics"]) == (1, {"a": None, "b": None, "c": 1.5})


def test_threads_write_whole_lines():
    folder = make_run("r")
    events = EventWriter(folder)
    threads = [
        threading.Thread(target=lambda: [events.emit(RowsEvent(n, 50)) for n in range(50)]) for _ in range(4)
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sorted(event["done"] for event in written(folder)) == sorted([*range(50)] * 4)


def test_a_torn_line_does_not_swallow_the_next_launchs_first_event():
    folder = make_run("r", step(1))
    folder.events.write_bytes(folder.events.read_bytes() + b'{"type": "step", "ste')
    EventWriter(folder).emit(PhaseEvent("starting", 0))
    assert [event["type"] for event in written(folder)] == ["step", "phase"]


def test_a_full_disk_raises_but_not_for_telemetry():
    folder = make_run("r")
    events = EventWriter(folder)
    folder.events = type(folder.events)("/dev/full")
    events.emit(PhaseEvent("train", 1))
    with pytest.raises(OSError, match="No space"):
        events.emit(StepEvent(1, {}))


def test_finishing_gives_back_the_reserve_and_silences_telemetry():
    folder = make_run("r")
    events = EventWriter(folder)
    assert (folder.path / ".reserve").stat().st_size > 4096
    events.emit(FinishedEvent("stopped", 0))
    events.emit(PhaseEvent("train", 1))
    assert not (folder.path / ".reserve").exists()
    assert [event["type"] for event in written(folder)] == ["finished"]


def test_thinning_spares_the_first_minutes_and_keeps_peaks():
    thinner = Thinner()
    reports = [device(used=500, time=float(t), peak_bytes=503 if t == 8003 else 500) for t in range(10_000)]
    reports[9005]["used_bytes"] = 100
    kept = [event for event in typed(*reports) if thinner.keeps(event)]
    assert [event.time for event in kept[:600]] == list(range(600))
    assert 390 < sum(event.time >= 6000 for event in kept) < 410
    assert max(event.peak_bytes for event in kept) == 503
    assert min(event.used_bytes for event in kept) == 100


def test_thinning_keeps_every_change_of_phase():
    thinner = Thinner()
    events = [phase("sync"), *(phase(name, time=9000.0) for name in ("generate", "generate", "train"))]
    assert [thinner.keeps(event) for event in typed(*events)] == [True, True, False, True]


def test_samples_come_back_whatever_text_they_hold():
    folder = make_run("r")
    texts = ["\x1b[2J\n\u2028", "\ud800", "é" * 100_000]
    groups = [StoredGroup("p", None, [StoredResponse(text)]) for text in texts]
    path = write_samples(folder, 3, groups)
    assert to_json(read_samples(FolderSource(folder), "r", path)) == to_json(groups)
    assert to_json(read_samples(FolderSource(folder), "r", path, limit=1)) == to_json(groups[:1])
    assert read_samples(FolderSource(folder), "r", "samples/gone") == []


@given(st.lists(st.binary(max_size=30)))
def test_garbage_between_lines_loses_no_event(garbage):
    data = b"".join(junk + b'\n{"type": "rows", "time": 0, "done": 1, "total": 2}\n' for junk in garbage)
    assert parse_events(data) == [RowsEvent(1, 2, time=0)] * len(garbage)


class Growing:
    """A live run's events behind a link that fails when told to."""

    def __init__(self):
        self.data, self.live, self.failures = b"", True, iter(())

    def read(self, run, path, offset=0, limit=1 << 22):
        self.is_live(run)
        return self.data[offset : offset + limit] if path == "events.jsonl" else b""

    def is_live(self, run):
        if next(self.failures, False):
            raise ConnectionError
        return self.live


@given(st.lists(st.integers(1, 90), max_size=12), st.lists(st.booleans(), max_size=40), st.integers(5, 200))
def test_no_event_is_lost_or_repeated_however_they_arrive(arrivals, failures, chunk):
    events = [started(), *map(step, range(1, 5)), finished()]
    whole = "".join(json.dumps(event) + "\n" for event in events).encode()
    host, got, arrivals = Growing(), [], iter(arrivals)
    host.failures, follower = iter(failures), Follower(host, "r")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(follow, "CHUNK_BYTES", chunk)
        while not follower.ended:
            host.data = whole[: len(host.data) + next(arrivals, len(whole))]
            host.live = host.data != whole
            try:
                got += follower.poll()
            except ConnectionError:
                continue
    assert got == typed(*events)


def test_last_words_written_as_the_driver_exits_are_not_taken_for_a_death():
    host = Growing()

    def exits(run):
        host.data = json.dumps(finished()).encode() + b"\n"
        return False

    host.read, host.is_live = lambda run, path, offset=0, limit=99: host.data[offset:], exits
    assert drain(Follower(host, "r")) == typed(finished())


def test_a_driver_that_died_gets_one_failed_event_that_says_where():
    folder = make_run("r", finished("stopped"), started(2), step(3), phase("train", 4), device())
    follower = Follower(FolderSource(folder), "r")
    with folder.hold_lock():
        assert drain(follower)[-1:] == typed(device())
        assert not follower.ended
    [death] = follower.poll()
    assert (death.status, death.step, death.code) == ("failed", 3, "driver-died")
    assert "train phase of step 4" in death.message
    assert follower.ended and follower.poll() == []
    with folder.hold_lock():
        append(folder, phase("starting"))
        assert len(follower.poll()) == 1 and not follower.ended
