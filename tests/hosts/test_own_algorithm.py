"""A user's advantage and loss in real runs on an SSH host, driven from Python."""

import pytest

import rltui
from rltui.api.arguments import host_named

pytestmark = pytest.mark.slow

ALGORITHM = """\
from beside import VERSION

def advantage(rewards):
    return rewards - rewards.mean()

def loss(logprobs, reference_logprobs, advantages, beta):
    kl = (logprobs - reference_logprobs) ** 2
    return -advantages * logprobs + beta * kl, {"version": VERSION, "beta": beta, "kl": kl}
"""


@pytest.fixture
def box(sshd):
    yield "box"
    for run in rltui.runs(host="box"):
        run.stop(now=True)
    host_named("box").close()
    host_named.cache_clear()


def test_it_travels_and_resumes_and_forks(box, tiny_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.py").write_text(ALGORITHM)
    (tmp_path / "beside.py").write_text("VERSION = 1\n")
    own = {"advantage": "my.py:advantage", "loss": "my.py:loss", "args": {"beta": 2}}
    run = rltui.launch(tiny_config, {"algorithm": own, "train.steps": 1}, name="a", host=box)
    (tmp_path / "beside.py").write_text("VERSION = 20\n")  # a launch keeps to its own copy
    assert run.wait() == "completed", run.events()[-1]

    fork = run.fork({"train.steps": 2, "algorithm.args.beta": 3}, name="b")
    run.resume({"train.steps": 2})
    for each, beta in ((run, 2), (fork, 3)):
        assert each.wait() == "completed", each.events()[-1]
        last = each.metrics()[-1]
        assert (last["step"], last["loss/version"], last["loss/beta"]) == (2, 20, beta)
        assert last["loss/kl"] > 0  # so it went on from step 1's weights, with the first as its reference
    assert (run.metrics()[0]["loss/version"], run.metrics()[0]["loss/kl"]) == (1, pytest.approx(0, abs=1e-9))
    assert rltui.runs(host=box) == [run, fork] and rltui.open_run("box:b") == fork
