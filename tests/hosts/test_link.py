"""Calls over a real link that drops, goes silent or is busy."""

import json
import os
import threading

import pytest

from rltui.hosts.base import LinkLost
from rltui_engine.findings import Refusal
from rltui_engine.records import from_json
from rltui_engine.runs.events import Event
from rltui_engine.runs.follow import Follower
from tests.support.sshd import wait_for

pytestmark = pytest.mark.slow

NAME = """it's a "run" $(touch mark)"""


@pytest.fixture
def run(sshd):
    (sshd.runs / NAME / "logs").mkdir(parents=True)
    return sshd.runs / NAME


def test_names_and_bytes_arrive_as_they_are(sshd, connect, run):
    content = bytes(range(256)) * 9000
    (run / "logs/a 'b'.log").write_bytes(content)
    host = connect()
    assert host.find("it's") == NAME
    assert host.files(NAME, "logs") == {"logs/a 'b'.log": len(content)}
    assert host.read(NAME, "logs/a 'b'.log") == content
    assert host.read(NAME, "logs/a 'b'.log", -10, 4) == content[-10:-6]
    assert host.read(NAME, "logs/none") == b""
    with pytest.raises(Refusal, match="not inside"):
        host.read(NAME, "../../../.profile")
    with pytest.raises(Refusal, match="`rltui runs --host box` lists") as caught:
        host.find("; touch mark")
    assert caught.value.findings[0].code == "run-not-found"
    host.remove(NAME)
    assert not run.exists() and not (sshd.home / "mark").exists()


def test_a_follower_loses_and_repeats_nothing_when_ssh_is_killed(sshd, connect, run, monkeypatch):
    monkeypatch.setattr("rltui_engine.runs.follow.CHUNK_BYTES", 1000)
    events = [{"type": "step", "time": step, "step": step, "metrics": {}} for step in range(1, 200)]
    events.append({"type": "finished", "time": 200, "status": "completed", "step": 199})
    (run / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    follower, seen, losses, polls = Follower(connect(), NAME), [], 0, 0
    while not follower.ended:
        try:
            seen += follower.poll()
        except LinkLost:
            losses += 1
        polls += 1
        if polls in (2, 7):
            sshd.clients()[0].kill()
    assert (seen, losses) == (from_json(events, list[Event]), 2)


def test_a_link_that_goes_silent_is_replaced(sshd, connect, run, monkeypatch, request):
    monkeypatch.setattr("rltui.hosts.link.SILENCE_SECONDS", 1.5)
    host = connect()
    assert not host.is_live(NAME)
    frozen = sshd.servers()[0]
    request.addfinalizer(frozen.kill)  # suspended, it can't notice that its link has closed
    frozen.suspend()
    with pytest.raises(LinkLost, match="connection to box was lost"):
        host.is_live(NAME)
    assert not host.is_live(NAME)


def test_a_slow_call_holds_up_no_other_and_is_not_taken_for_silence(sshd, connect, run, monkeypatch):
    monkeypatch.setattr("rltui.hosts.link.SILENCE_SECONDS", 3.5)
    os.mkfifo(run / "pipe")
    host, outcome = connect(), []

    def read_pipe():
        with pytest.raises(Refusal) as caught:  # it opens once there is a writer, and then can't seek
            host.read(NAME, "pipe")
        outcome.append(caught.value.findings[0].code)

    slow = threading.Thread(target=read_pipe, daemon=True)
    slow.start()
    assert host.find("last") == NAME
    slow.join(4)
    assert slow.is_alive()
    (run / "pipe").write_bytes(b"")
    assert wait_for(lambda: outcome) == ["run-unreadable"]
