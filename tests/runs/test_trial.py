import os
from types import SimpleNamespace

import pytest

from rltui_engine.jobs.stages import UNWATCHED_SECONDS, Stages
from rltui_engine.runs.events import FinishedEvent, StageEvent
from rltui_engine.runs.folder import RunFolder
from rltui_engine.runs.trial import Stage, fold_trial, without_secrets
from rltui_engine.runs.writer import EventWriter


def test_stages_pass_do_not_apply_or_fail_with_their_way_out():
    state = fold_trial(
        [
            StageEvent("ray", "running", time=10),
            StageEvent("ray", "passed", "Up.", time=12.5),
            StageEvent("sleep and wake", "running", time=13),
            StageEvent("sleep and wake", "skipped", "No GPU.", time=13),
            StageEvent("vllm", "running", time=14),
            FinishedEvent("failed", 0, "worker-error", "RuntimeError: no", None, time=20),
        ]
    )
    assert state.stages[:2] == [Stage("ray", True, 2.5, "Up."), Stage("sleep and wake", None, 0, "No GPU.")]
    last = state.stages[2]
    assert (last.name, last.ok, last.seconds) == ("vllm", False, 6)
    assert last.detail.startswith("RuntimeError: no. vLLM compiles")


def test_a_trial_that_a_signal_stopped_has_not_passed():
    state = fold_trial([StageEvent("ray", "running"), FinishedEvent("stopped", 0)])
    assert (state.failure.code, state.stages[0].ok) == ("stopped", False)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("401 for Bearer sk-12345678", "401 for Bearer $OPENAI_API_KEY"),
        ("via http://me:p@ss@proxy:80/a@b", "via http://proxy:80/a@b"),
        ("'/home/me/x' and /mnt/home/me/x, /home/meg/x", "'~/x' and /mnt/home/me/x, /home/meg/x"),
    ],
)
def test_secrets_are_left_out(text, shown, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-12345678")
    monkeypatch.setenv("HOME", "/home/me")
    assert without_secrets(text) == shown


def test_a_trial_ends_once_nobody_follows_it(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("rltui_engine.jobs.stages.time", clock)
    folder = RunFolder(tmp_path)
    folder.lock.touch()
    stages = Stages(EventWriter(folder))
    stages.begin("fullest step")
    for touched in (1, 2):  # by a clock that is far from ours
        os.utime(folder.lock, (0, touched))
        assert stages.overdue(workers=None) is None
        clock.now += UNWATCHED_SECONDS + 1
    assert stages.overdue(workers=None).code == "trial-unwatched"
