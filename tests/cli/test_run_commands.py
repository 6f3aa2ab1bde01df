"""The commands, in this process, on folders written by the test."""

import csv
import io
import json
import shlex
import subprocess
import sys

import pytest

from rltui.cli.main import COMMANDS, main
from rltui.console import watching
from rltui.console.run_lines import progress
from rltui.console.run_view import JsonView, TextView
from rltui.hosts.base import LinkLost
from rltui.hosts.local import LocalHost
from rltui_engine.findings import error
from rltui_engine.runs.folder import all_runs, find_run
from rltui_engine.runs.state import Phase
from tests.support.runs import append, finished, make_run, phase, started, step, typed

pytestmark = pytest.mark.usefixtures("own_home")

FIGURES = {"response_tokens": 1024.0, "policy_entropy": 0.41, "policy_ref_kl": 0.012, "time_step": 185.0}


@pytest.fixture
def rltui(capsys):
    def call(*words):
        return (main(words), *capsys.readouterr())

    return call


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "words",
    ["frobnicate", "run", "run nothing", "attach nothing", "runs --wat", "metrics x --csv", "resume x a=1"],
)
def test_refusals_exit_2_as_a_line_or_as_json(rltui, words):
    status, out, err = rltui(*words.split(), "--json")
    assert (status, err) == (2, "") and json.loads(out)["findings"][0]["severity"] == "error"
    status, out, err = rltui(*words.split())
    assert (status, out) == (2, "") and err.startswith("✗ ")


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: rltui {command}" in capsys.readouterr().out


@pytest.mark.slow
def test_listing_runs_imports_nothing_heavy():
    code = "import sys; from rltui.cli.main import main; main(['runs']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "rltui.cli.runs" in modules and not {"textual", "numpy", "torch", "omegaconf"} & set(modules)


def test_overrides_go_anywhere_and_stop_returns_once_stopped(rltui, scripted):
    status, out, _ = rltui(
        "run", "quickstart", "seed=3", "--name", "r", "train.steps=7", "--detach", "--json"
    )
    assert (status, json.loads(out)["name"]) == (0, "r")
    assert (find_run("r").config().seed, find_run("r").config().train.steps) == (3, 7)
    assert rltui("rm", "r", "--yes")[0] == 2
    status, out, _ = rltui("stop", "r")
    assert status == 0 and "Stopped" in out and "rltui resume r" in out
    assert json.loads(rltui("runs", "--json")[1])[0]["status"] == "stopped"
    assert rltui("stop", "r")[:2] == (0, "r is not running.\n")


def test_a_log_gets_one_plain_line_a_step_within_80_columns(rltui):
    steps = [step(n, -0.5, time=185.0 * n, **FIGURES) for n in range(1, 31)]
    slow = [phase("generate", 31, time=5550.0 + t, done=t, total=99) for t in range(70)]
    make_run("r", phase("starting"), started(total=1000), *steps, *slow, finished("stopped", 30))
    status, out, _ = rltui("attach", "r")
    lines = out.splitlines()
    assert status == 0 and max(map(len, lines)) <= 80 and "\x1b" not in out and "\r" not in out
    assert sum(line.startswith("step") and "reward -0.500" in line and "left" in line for line in lines) == 30
    assert [line.split()[1] for line in lines if line.startswith("generating")] == ["30/99", "60/99"]


def test_a_terminal_gets_the_newest_steps_and_a_status_line(monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")
    TextView("r").show(
        typed(started(total=200), *map(step, range(1, 101)), phase("train", 101, done=1, total=4)), True
    )
    *lines, status = terminal.getvalue().split("\n")
    assert "80 earlier steps" in lines[1] and len(lines) == 22
    assert status.startswith("\r\x1b[Ktraining ━━━━──") and status.endswith("1/4 · 1m 40s left")


def test_a_failure_exits_1_and_ends_with_the_command_to_paste(rltui):
    fix = ["train.micro_batch_tokens=1024", "rollout.stop=[a b]"]
    saved = {"type": "checkpoint", "step": 1, "path": "p"}
    make_run(
        "r", started(), step(1), saved, finished("failed", code="c", message="Bad \x1b[2J thing.", fix=fix)
    )
    status, out, _ = rltui("attach", "r", "--no-ui")
    assert status == 1 and "Bad ␛[2J thing." in out and "Go on from step 1" in out
    assert shlex.split(out.splitlines()[-1]) == ["rltui", "resume", "r", *fix]


def test_a_resume_that_fails_while_starting_does_not_claim_to_have_lost_its_steps(capsys):
    folder = make_run("r", started(), step(1), finished("stopped", 1))
    offset = folder.events_size()
    append(folder, phase("starting", 0), finished("failed", 1))
    assert watching.watch(LocalHost(), "r", TextView("r"), offset) == 1
    out = capsys.readouterr().out
    assert "Failed after step 1" in out and "Start over" not in out


def test_json_is_the_events_with_unknown_ones_and_without_a_torn_one(rltui):
    events = [started(), {"type": "novel", "time": 1}, step(1), finished()]
    folder = make_run("r", *events)
    folder.events.write_text(folder.events.read_text() + '{"type": "ste')
    status, out, _ = rltui("attach", "last", "--json")
    assert (status, list(map(json.loads, out.splitlines()))) == (0, events)


def test_a_lost_link_says_reconnecting_once_and_goes_on(capsys, monkeypatch):
    events = [started(), step(1), finished()]
    make_run("r", *events)
    answers = iter([LinkLost(error("link", "Timed out."))] * 3)

    class Flaky(LocalHost):
        def is_live(self, run):
            if lost := next(answers, None):
                raise lost
            return False

    monkeypatch.setattr(watching, "RETRY_SECONDS", 0)
    assert watching.watch(Flaky(), "r", JsonView()) == 0
    out, err = capsys.readouterr()
    assert list(map(json.loads, out.splitlines())) == events and err.count("reconnecting") == 1


def test_metrics_in_each_form_leave_out_superseded_steps(rltui):
    first = step(1, -0.5) | {"metrics": {"reward/mean": -0.5, "=cmd|x": None}}
    make_run(
        "r",
        started(),
        first,
        step(2, 9),
        step(3, 9),
        started(1),
        step(2, 0.25),
        step(2, 1.0) | {"type": "eval"},
    )
    assert json.loads(rltui("metrics", "r", "--json")[1]) == [
        {"step": 1, "reward/mean": -0.5, "=cmd|x": None},
        {"step": 2, "reward/mean": 0.25, "eval/reward/mean": 1.0},
    ]
    assert list(csv.reader(io.StringIO(rltui("metrics", "r", "--csv")[1]))) == [
        ["step", "'=cmd|x", "reward/mean", "eval/reward/mean"],
        ["1", "", "-0.5", ""],
        ["2", "", "0.25", "1.0"],
    ]
    assert rltui("metrics", "r")[1].splitlines()[-1].split() == ["2", "0.250", "1.00"]


def test_a_run_with_nothing_in_it_can_be_looked_at(rltui, home):
    (home / "runs" / "bare").mkdir(parents=True)
    assert json.loads(rltui("metrics", "bare", "--json")[1]) == []
    assert [rltui(*words.split())[0] for words in ("runs", "logs bare", "attach bare", "resume bare")] == [
        0,
        0,
        1,
        2,
    ]


def test_the_list_of_runs_fits_80_columns(rltui):
    make_run("grpo-gsm8k-1.5b-1225-1319-2", started(total=20000), step(1, 0.1), step(19999, 0.9), finished())
    _, row = rltui("runs")[1].splitlines()
    assert len(row) <= 80 and row.split()[1:6] == ["✓", "completed", "19999/20000", "0.900", "▁█"]


def test_logs_end_with_the_drivers_and_stay_text(rltui):
    folder = make_run("r")
    (folder.logs / "driver.log").write_bytes(b"\x1b[31mTraceback\x1b[0m \x1b]0;title\x07 \xff")
    (folder.logs / "worker-0.log").write_bytes(b"10%\r20%\n")
    expected = "── logs/worker-0.log ──\n10%\n20%\n\n── logs/driver.log ──\nTraceback ␛]0;title␇ \ufffd\n"
    assert rltui("logs", "r")[1] == rltui("logs", "r", "-f")[1] == expected


def test_rm_asks_first(rltui, monkeypatch, tmp_path):
    make_run("r", overrides=[f"checkpoint.dir={tmp_path}/big"])
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert rltui("rm", "r")[0] == 2
    monkeypatch.setattr(sys, "stdin", Terminal("\ny\n"))
    assert rltui("rm", "r")[1] == "Nothing was deleted.\n" and list(all_runs())
    assert f"{tmp_path}/big" in rltui("rm", "r")[1] and not list(all_runs())


def test_only_a_finished_phase_has_a_full_bar():
    phase = Phase(name="generate", step=1, done=63, total=64, tokens=0, since=0)
    assert progress(phase, 0, bar=True) == "generating " + "━" * 15 + "─ 63/64"
