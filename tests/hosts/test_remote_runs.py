"""Real runs of a tiny model, launched and watched through a real sshd."""

import contextlib
import json
import shlex
import signal
import subprocess

import pytest

from rltui.hosts.base import LinkLost
from rltui_engine.config.loading import load_config
from rltui_engine.launch.lifecycle import request_stop
from rltui_engine.runs.folder import RunFolder
from tests.hosts.terminal import Terminal
from tests.support.sshd import RLTUI, wait_for

pytestmark = pytest.mark.slow

ENDLESS = "train.steps=100000"
REWARD = "def {name}(response, answer):\n    return sum(response.encode()) % 10 + int(answer)\n"


@pytest.fixture(autouse=True)
def no_run_is_left(sshd):
    yield
    for run in map(RunFolder, sshd.runs.glob("[!.]*")):
        request_stop(run, now=True)
        wait_for(lambda run=run: not run.is_live())


def rltui(*words):
    done = subprocess.run([RLTUI, *words], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def events_in(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def last_step(path):
    events = events_in(path.read_text()) if path.exists() else []
    assert not [event for event in events if event.get("status") == "failed"]
    return max((event["step"] for event in events if event["type"] == "step"), default=0)


@contextlib.contextmanager
def viewer(output, *command):
    with output.open("w") as out, output.with_suffix(".err").open("w") as err:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def cut_link_and_see_it_mend(sshd, process, output, run):
    wait_for(lambda: last_step(output) or process.poll() is not None, 300)
    assert process.poll() is None, output.read_text()
    [client] = sshd.clients(process.pid)
    client.kill()
    step = last_step(run.events)
    wait_for(lambda: last_step(output) > step)
    assert "reconnecting" in output.with_suffix(".err").read_text().lower()


def test_launch_lose_the_link_reattach_stop_and_resume(sshd, tiny_config, tmp_path, monkeypatch):
    project = tmp_path / """my "own" project's files"""
    project.mkdir()
    monkeypatch.chdir(project)
    (project / "the rows.csv").write_text("prompt,answer\n" + "".join(f"{n}+1,{n + 1}\n" for n in range(9)))
    (project / "reward.py").write_text(REWARD.format(name="first"))
    own = ["data.train=the rows.csv", "reward.functions=reward.py:first", ENDLESS]
    run, launched, attached = RunFolder(sshd.runs / "far"), tmp_path / "run.out", tmp_path / "attach.out"

    with viewer(launched, RLTUI, "run", tiny_config, *own, "--host=box", "--name=far", "--json") as process:
        cut_link_and_see_it_mend(sshd, process, launched, run)
        process.send_signal(signal.SIGHUP)
        process.wait(30)
    for path in project.iterdir():
        path.unlink()
    assert [(each["name"], each["status"]) for each in json.loads(rltui("runs", "--host=box", "--json"))] == [
        ("far", "running")
    ]
    with viewer(attached, RLTUI, "attach", "box:last", "--json") as process:
        cut_link_and_see_it_mend(sshd, process, attached, run)
        rltui("stop", "box:far")
        assert process.wait(60) == 0
    recorded, seen_first = events_in(run.events.read_text()), events_in(launched.read_text())
    assert events_in(attached.read_text()) == recorded
    assert seen_first == recorded[: len(seen_first)]
    assert recorded[-1]["status"] == "stopped"

    stopped_at = recorded[-1]["step"]
    (project / "new.py").write_text(REWARD.format(name="second"))
    (project / "the rows.csv").write_text("prompt,answer\n" + "".join(f"{n}+2,{n + 2}\n" for n in range(9)))
    changes = [f"train.steps={stopped_at + 2}", "reward.functions=new.py:second"]
    resumed = events_in(rltui("resume", "box:far", *changes, "--json"))
    assert recorded + resumed == events_in(run.events.read_text())
    steps = [event for event in resumed if event["type"] == "step"]
    assert [event["step"] for event in steps] == [stopped_at + 1, stopped_at + 2]
    assert steps[0]["metrics"]["reward/by/second"] > 0
    assert resumed[-1]["status"] == "completed"
    [mark] = [event for event in resumed if event.get("code") == "inputs-changed"]
    assert mark["step"] == stopped_at and "new.py" in mark["message"] and "(the rows.csv)" in mark["message"]

    with monkeypatch.context() as on_the_host:
        on_the_host.setenv("RLTUI_HOME", str(sshd.rltui_home))
        logs, metrics = rltui("logs", "far"), rltui("metrics", "far", "--csv")
    assert rltui("logs", "box:far") == logs
    assert rltui("metrics", "box:far", "--csv") == metrics
    assert len(metrics.splitlines()) == stopped_at + 3
    rltui("export", "box:far", "--output", "my 'model'")
    assert list((sshd.home / "my 'model'").glob("*.safetensors"))
    rltui("rm", "box:far", "--yes")
    assert not run.path.exists()


def test_a_launch_whose_answer_is_lost_starts_one_run(sshd, connect, tiny_config, monkeypatch):
    monkeypatch.setattr("rltui.hosts.remote.RETRY_PAUSES", (0.0,))
    draft = load_config(str(tiny_config), [ENDLESS])
    sshd.install_wrapper(
        """"$RLTUI" "$@" | { sed -u '/"offset"/Q'; kill $$; }"""
    )  # ends before a launch's reply
    with pytest.raises(LinkLost, match="may have started"):
        connect().launch(draft)
    sshd.install_wrapper('exec "$RLTUI" "$@"')
    host = connect()
    launch = host.launch(draft)
    assert "launch-retried" in [finding.code for finding in launch.findings]
    assert [run.name for run in host.runs()] == [launch.name]
    host.stop(launch.name, now=True)
    assert host.launch(draft).name != launch.name


def test_rltui_on_the_host_leaves_its_run_going_when_the_connection_is_lost(sshd, tiny_config, tmp_path):
    ssh, run, output = shlex.split(sshd.command), RunFolder(sshd.runs / "near"), tmp_path / "plain.out"
    command = shlex.join([str(sshd.program), "run", str(tiny_config), ENDLESS, "--name=near"])
    with viewer(output, *ssh, "box", command) as client:
        wait_for(
            lambda: "reward" in output.read_text().rpartition("step")[2] or client.poll() is not None, 300
        )
        assert client.poll() is None and "\x1b" not in output.read_text()
    with Terminal(*ssh, "-t", "box", shlex.join([str(sshd.program), "attach", "near"])) as terminal:
        terminal.expect("Overview")
        assert sshd.commands()
    wait_for(lambda: not sshd.commands())
    step = last_step(run.events)
    wait_for(lambda: last_step(run.events) > step + 1)
    assert run.is_live()


def test_ctrl_c_while_the_host_is_checking_starts_nothing(sshd, tiny_config, tmp_path):
    trying, go_on = tmp_path / "trying", tmp_path / "go on"
    (tmp_path / "slow.py").write_text(
        f"import os, time\ndef score(response):\n    open({str(trying)!r}, 'w').close()\n"
        f"    while not os.path.exists({str(go_on)!r}):\n        time.sleep(0.05)\n    return len(response)\n"
    )
    with Terminal(
        RLTUI, "run", tiny_config, f"reward.functions={tmp_path}/slow.py:score", "--host=box"
    ) as terminal:
        terminal.expect("checking the config on box")
        wait_for(trying.exists)
        terminal.type("\x03")
        assert terminal.process.wait(30) == 130
    go_on.touch()
    wait_for(lambda: not sshd.commands())
    assert not list(sshd.runs.glob("[!.]*"))
