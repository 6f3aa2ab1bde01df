"""`sweep` and `run --continue`, through the command, with real waiting processes and a scripted driver."""

import json
import os
import signal
import threading
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.cli.main import main
from rltui_engine.config.loading import load_config
from rltui_engine.findings import Refusal
from rltui_engine.launch.combinations import combine, split_values
from rltui_engine.launch.sweeping import sweep
from rltui_engine.preflight import check
from rltui_engine.runs.checkpoints import CheckpointStore
from rltui_engine.runs.folder import all_runs, find_run
from rltui_engine.runs.listing import list_runs
from tests.support.runs import append, finished, make_run, save_checkpoint, started, wait_until, written

pytestmark = pytest.mark.usefixtures("own_home")
SWEEP = ("sweep", "quickstart", "--name", "s", "--over", "seed=1,2,3")


@pytest.fixture
def rltui(capsys):
    def call(*words, status=0):
        assert main([*map(str, words), "--json"]) == status
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return call


def statuses():
    return [run.status for run in sorted(list_runs(), key=lambda run: run.name)]


def kill_once_started(name):
    wait_until(lambda: written(find_run(name), "started"))
    os.kill(find_run(name).driver().pid, signal.SIGKILL)


WORD = st.text("ab1.-é", min_size=1, max_size=3)
VALUE = st.recursive(
    WORD | st.just("it's"),
    lambda inner: (
        st.lists(inner | st.just('"],"'), max_size=3)
        .map(",".join)
        .flatmap(lambda items: st.sampled_from([f"[{items}]", f"{{k: {items}}}"]))
    ),
)


@given(st.lists(VALUE, min_size=1, max_size=4))
def test_values_come_apart_as_they_were_joined(values):
    assert split_values(",".join(values)) == values


def test_the_last_axis_changes_fastest_and_quotes_hold_a_comma():
    found = combine(load_config("quickstart"), ["seed=1,2", "data.system_prompt='Be brief, please',No"])
    assert [(each.draft.config.seed, each.draft.config.data.system_prompt) for each in found] == [
        (1, "Be brief, please"), (1, "No"), (2, "Be brief, please"), (2, "No")
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("axes", "says"),
    [
        (["seed"], "lacks a value"),
        (["seed=1,,2"], "lacks a value"),
        (["seed=1"], "these values make 1"),
        (["seed=1,2", "seed=3"], "given twice"),
        (["train.lr=1e-5,0.00001"], "are the same run"),
        ([f"{key}=1,2,3,4,5" for key in ("seed", "train.steps", "train.passes")], "make 125"),
    ],
)
def test_axes_that_make_no_sweep_are_refused(axes, says):
    with pytest.raises(Refusal, match=says):
        combine(load_config("quickstart"), axes)


@pytest.mark.slow
def test_the_real_check_refuses_every_bad_combination_before_any_starts(tiny_config, rltui):
    over = ("--over", "rollout.group_size=4,1", "--over", "train.lr=1e-4,fast")
    with mock.patch.object(check, "gather_facts", wraps=check.gather_facts) as gather:
        [refusal] = rltui("sweep", tiny_config, "--name", "s", *over, status=2)
    assert [each["message"].partition(": ")[0] for each in refusal["findings"]] == [
        "s-2 (rollout.group_size=4 train.lr=fast) and 1 more",
        "s-3 (rollout.group_size=1 train.lr=1e-4) and 1 more",
    ]
    assert not list(all_runs()) and gather.call_count <= 4


@pytest.mark.slow
def test_runs_take_turns_past_a_killed_one_and_the_sweep_stops_and_goes_on(scripted, rltui, capsys):
    [launched] = rltui(*SWEEP, "--detach")
    assert (launched["name"], launched["runs"]) == ("s", ["s-1", "s-2", "s-3"])
    assert statuses() == ["running", "queued", "queued"]
    assert [find_run(name).config().seed for name in launched["runs"]] == [1, 2, 3]
    kill_once_started("s-1")
    wait_until(lambda: written(find_run("s-2"), "started"))
    assert statuses() == ["failed", "running", "queued"]

    assert main(["stop", "s"]) == 0
    wait_until(lambda: statuses() == ["failed", "stopped", "stopped"])
    assert not written(find_run("s-3"), "started")
    assert main(["compare", "s"]) == 0 and "s-3" in capsys.readouterr().out

    assert rltui(*SWEEP, status=2)[0]["findings"][0]["code"] == "run-exists"
    assert (
        rltui(*SWEEP[:-1], "seed=0,1,2", "--continue", status=2)[0]["findings"][0]["code"] == "sweep-differs"
    )
    append(find_run("s-1"), finished("completed", 15))
    rltui(*SWEEP[:-1], "seed=1,2,3,4", "--continue", "--detach")
    assert statuses() == ["completed", "running", "queued", "queued"]
    assert main(["stop", "s"]) == 0


@pytest.mark.slow
def test_a_watched_sweep_reports_a_failure_and_a_signal_stops_the_rest(scripted, rltui):
    def meanwhile():
        wait_until(lambda: len(statuses()) == 3)
        kill_once_started("s-1")
        wait_until(lambda: written(find_run("s-2"), "started"))
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=meanwhile).start()
    events = rltui(*SWEEP, status=1)
    endings = [(each["run"], each["status"]) for each in events if each["type"] == "finished"]
    assert endings == [("s-1", "failed"), ("s-2", "stopped")]
    wait_until(lambda: statuses() == ["failed", "stopped", "stopped"])


@pytest.mark.slow
def test_a_repeated_launch_id_starts_one_sweep(scripted):
    combinations = combine(load_config("quickstart"), ["seed=1,2"])
    first, again = (sweep(combinations, launch_id="x") for _ in range(2))
    assert (first.name, first.runs) == (again.name, again.runs) and len(list_runs()) == 2
    assert main(["stop", first.name]) == 0


@pytest.mark.slow
def test_continue_starts_a_run_and_a_prefix_is_not_its_name(scripted, rltui):
    make_run("job-old", started(), finished("completed", 15))
    assert rltui("run", "quickstart", "--name", "job", "--continue", "--detach")[0]["name"] == "job"
    assert (
        rltui("run", "quickstart", "--name", "job", "--continue", status=2)[0]["findings"][0]["code"]
        == "run-is-live"
    )
    assert rltui("run", "quickstart", "--continue", status=2)[0]["findings"][0]["code"] == "usage"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "change"), [("stopped", "train.lr=3e-6"), ("completed", "train.steps=99")]
)
def test_continue_resumes_with_the_lines_settings_and_keeps_an_earlier_fix(scripted, rltui, status, change):
    folder = make_run("job", started(), finished(status, 15), overrides=["train.micro_batch_tokens=99"])
    save_checkpoint(CheckpointStore(folder, folder.config()), 15)
    assert (
        rltui("run", "quickstart", change, "--name", "job", "--continue", "--detach")[0]["type"] == "launched"
    )
    assert (
        folder.info().overrides == ["train.micro_batch_tokens=99", change]
        and len(folder.info().launches) == 2
    )


@pytest.mark.parametrize("change", ["seed=3", "train.steps=10"])
def test_continue_leaves_a_complete_run_alone(scripted, rltui, change):
    folder = make_run("job", started(), finished("completed", 15))
    save_checkpoint(CheckpointStore(folder, folder.config()), 15)
    [event] = rltui("run", "quickstart", change, "--name", "job", "--continue")
    assert (event["type"], event["status"], event["step"]) == ("finished", "completed", 15)
    assert len(folder.info().launches) == 1 and not folder.is_live()
    assert rltui("run", "quickstart", "train.lr=x", "--name", "job", "--continue", status=2)
