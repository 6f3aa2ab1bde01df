import asyncio
import logging
import signal
import subprocess
import sys
import time
from textwrap import dedent

import psutil
import pytest

from rltui_engine.machine.units import GIB, MIB
from rltui_engine.rewards import health
from rltui_engine.rewards.metrics import reward_metrics
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Prompt, Score, episodes_of
from rltui_engine.usercode import pool as process_pool
from rltui_engine.usercode import prints
from tests.support.data import config_with, prompts_of, write_jsonl
from tests.support.episodes import answered


@pytest.fixture
def pool_of(tmp_path):
    def make(code, *names, **settings):
        (tmp_path / "math.py").write_text(dedent(code))  # a name that must not shadow Python's module
        functions = [name if name == "exact" else f"{tmp_path}/math.py:{name}" for name in names]
        return RewardPool(config_with(reward__functions=functions, **settings))

    return make


def groups_of(*groups):
    prompts = [Prompt([], f"Q{n}", "a", place=f"quiz.csv, line {n + 2}") for n in range(len(groups))]
    return list(map(answered, prompts, groups))


def scores_of(pool, groups, step=0):
    pool.score_all(groups, step)
    return [episode.score for episode in episodes_of(groups)]


def totals(pool, *groups):
    return [score.total for score in scores_of(pool, groups_of(*groups))]


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_signature_gets_what_it_names(pool_of, tmp_path):
    code = """
        import math, signal
        def own(response, prompt, answer, difficulty, messages, bonus, absent=7):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)  # fails off the main thread
            assert (prompt, answer, difficulty, absent) == ("2+3?", "5", 2, 7)
            assert messages[-1] == {"role": "assistant", "content": response}
            return {"score": bonus, "chars": len(response), "note": "text", "bad": math.nan}
        def verl(data_source, solution_str, ground_truth, extra_info=None, **kwargs):
            assert (data_source, ground_truth, extra_info, kwargs) == ("sums", 5, {"index": 0}, {"bonus": 3})
            return solution_str == "5"
        async def trl(prompts, completions, completion_ids, data_source, **columns):
            assert prompts[0][0]["content"] == "2+3?" and columns["Difficulty"] == [2, 2]
            assert (completion_ids, columns["trainer_state"].global_step) == ([[1], [1]], 4)
            return [len(completion[0]["content"]) for completion in completions]
    """
    row = {"prompt": [{"role": "user", "content": "2+3?"}], "reward_model": {"ground_truth": 5}}
    row |= {"data_source": "sums", "extra_info": {"index": 0}, "Difficulty": 2}
    (prompt,) = prompts_of(write_jsonl(tmp_path / "rows.jsonl", [row]))
    settings = {"reward__weights": [1, 10, -0.5, 100], "reward__args": {"bonus": 3}}
    with pool_of(code, "own", "verl", "trl", "exact", **settings) as pool:
        scores = scores_of(pool, [answered(prompt, ["5", "six"], [1])], step=4)
    assert scores == [
        Score(112.5, {"own": 3, "own/chars": 1, "verl": 1, "trl": 1, "exact": 1}),
        Score(1.5, {"own": 3, "own/chars": 3, "verl": 0, "trl": 3, "exact": 0}),
    ]


TROUBLE = """
    import os, re, sys
    def one(response):
        if response == "hang": re.match("(a+)+b", "a" * 64)
        if response == "kill": os.kill(os.getpid(), 9)
        if response == "exit": sys.exit(3)
        if response == "raise": raise KeyError("oops")
        return {"none": None, "nan": float("nan"), "text": "1", "dict": {"reward": 1}}.get(response, 1)
    def many(completions):
        return [one(completion) for completion in completions]
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["one", "many"])
def test_an_isolated_failure_leaves_out_only_its_sample(pool_of, caplog, name):
    problems = {
        "hang": "took more than 1.5 s, at ",
        "kill": "ended its process (signal 9",
        "exit": "raised SystemExit",
        "raise": "math.py, line 7: 'oops'",
        "none": "returned None",
        "nan": "returned nan",
        "text": "returned '1'",
        "dict": "no 'score'",
    }
    items = groups_of(*(["ok", kind, "ok"] for kind in problems))
    with pool_of(TROUBLE, name, reward__timeout_seconds=1.5) as pool:
        scores = scores_of(pool, items)
        assert totals(pool, ["ok"]) == [1]
    assert [score.total for score in scores] == [1, None, 1] * len(problems)
    for line, (score, (kind, says)) in enumerate(zip(scores[1::3], problems.items(), strict=True), 2):
        assert says in score.problem
        assert f"{kind!r} to quiz.csv, line {line}" in caplog.text
    assert reward_metrics(scores)["reward/missing"] == pytest.approx(1 / 3)


def test_none_is_never_a_zero_but_a_trl_reward_may_skip_a_whole_task(pool_of):
    with pool_of(TROUBLE, "exact", "one") as pool:
        assert totals(pool, ["a", "none"], ["none", "none"]) == [2, None, None, None]
    with pool_of(TROUBLE, "exact", "many") as pool:
        assert totals(pool, ["a", "none"], *[["none"] * 4] * 9) == [2, None] + [0] * 36


def test_one_bad_row_is_isolated_but_a_high_rate_stops_with_the_traceback(pool_of):
    with pool_of(TROUBLE, "one") as pool:
        assert totals(pool, ["raise"] * 40) == [None] * 40
        assert totals(pool, *[["ok"] * 8] * 8) == [1] * 64
        with pytest.raises(RunFailure) as failure:
            pool.score_all(groups_of(*[["raise", "raise", "ok"]] * 4))
    assert "8 of its last 12" in failure.value.message
    assert 'raise KeyError("oops")' in failure.value.message
    assert "rltui_engine" not in failure.value.message


@pytest.mark.parametrize(("name", "response"), [("one", "raise"), ("one", "none"), ("many", "none")])
def test_small_steps_are_counted_together(pool_of, name, response):
    with pool_of(TROUBLE, name) as pool, pytest.raises(RunFailure, match="9 of its last 9"):
        for _ in range(3):
            pool.score_all(groups_of([response] * 3))


def test_a_broken_reward_stops_a_large_step_early(pool_of):
    with pool_of(TROUBLE, "one") as pool, pytest.raises(RunFailure, match="16 of its last 16"):
        pool.score_all(groups_of(*[["raise"] * 8] * 500))


SLOW = "import os, time\ndef pid(response):\n    time.sleep(0.05)\n    return os.getpid()"


@pytest.mark.slow
def test_slow_scoring_gets_more_processes_and_all_end_with_the_pool(pool_of, monkeypatch):
    monkeypatch.setattr(process_pool, "_GROW_AFTER_SECONDS", 0.05)
    monkeypatch.setattr("rltui_engine.usercode.pool.usable_cores", lambda: 8)
    with pool_of(SLOW, "pid", cluster__device="cpu") as pool:
        pids = set()
        wait_for(lambda: pids.update(totals(pool, ["a"] * 10)) or len(pids) == 2)
    assert all(is_gone(int(pid)) for pid in pids)


@pytest.mark.parametrize(("cores", "free"), [(1, 64 * GIB), (8, 64 * MIB)])
def test_the_pool_keeps_to_a_containers_cores_and_ram(pool_of, monkeypatch, cores, free):
    monkeypatch.setattr(process_pool, "_GROW_AFTER_SECONDS", 0)
    monkeypatch.setattr(process_pool, "host_memory", lambda: (GIB, GIB + free))
    monkeypatch.setattr("rltui_engine.usercode.pool.usable_cores", lambda: cores)
    before = set(psutil.Process().children())
    with pool_of(SLOW, "pid") as pool:
        totals(pool, ["a"] * 3)
        assert len(set(psutil.Process().children()) - before) == 1


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)", "time.sleep(99)"])
def test_a_daemon_that_a_reward_starts_ends_with_it(pool_of, tmp_path, ending):
    code = f"""
        import os, subprocess, time
        def starts(response):
            subprocess.run("sleep 99 & echo $! > {tmp_path}/pid", shell=True, start_new_session=True)
            {ending}
    """
    with pool_of(code, "starts", reward__timeout_seconds=1) as pool:
        totals(pool, ["a"])
        pid = int((tmp_path / "pid").read_text())
        assert is_gone(pid) == (ending != "pass")
    assert is_gone(pid)


def test_a_cancelled_groups_calls_are_not_made(pool_of, tmp_path):
    code = f"def counts(response):\n    return open('{tmp_path}/calls', 'a').write(response)"

    async def main(pool):
        first, *rest = (asyncio.create_task(pool.score(each)) for each in groups_of(["a"], ["b"] * 5000))
        await first
        rest[0].cancel()

    with pool_of(code, "counts") as pool:
        asyncio.run(main(pool))
        totals(pool, ["c", "c"])
    calls = (tmp_path / "calls").read_text()
    assert calls.endswith("cc") and len(calls) < 5000


def test_max_steps_is_a_number_when_the_length_is_in_epochs(pool_of, tmp_path):
    code = "def steps(completions, trainer_state): return [trainer_state.max_steps] * len(completions)"
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"prompt": f"Q{n}"} for n in range(10)])
    with pool_of(code, "steps", data__train=[rows], train__epochs=2, train__prompts_per_step=4) as pool:
        assert totals(pool, ["a"]) == [5]
        pool.max_steps = 4
        assert totals(pool, ["a"]) == [4]


def test_a_reward_that_leaks_and_prints_is_told_of_once(pool_of, monkeypatch, caplog):
    monkeypatch.setattr(health, "_LEAK", 20 * MIB)
    monkeypatch.setattr(prints, "LIMIT", MIB)
    caplog.set_level(logging.INFO)
    code = """
        kept = []
        def leaks(response):
            kept.append(b"x" * int(response) * 2**20)
            print(("y" * 999 + "\\n") * 300)
            return 1
    """
    alerts = []
    with pool_of(code, "leaks") as pool:
        for mib in (0, 50, 0, 0, 0, 12, 12, 12):  # one large rise is no leak
            alerts.append([each.code for each in pool.score_all(groups_of([str(mib)]))])
    assert [code for step in alerts[:6] for code in step] == ["reward-prints"]
    assert alerts[6:] == [["reward-memory"], []]
    assert 0.9 * MIB < len(caplog.text) < 1.1 * MIB and "The rest is left out" in caplog.text


@pytest.mark.slow
def test_a_stuck_reward_and_its_children_die_with_a_killed_parent(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import os, re, subprocess\n"
        "def stuck(response):\n"
        "    print(os.getpid(), subprocess.Popen(['sleep', '100'], start_new_session=True).pid)\n"
        "    re.match('(a+)+b', 'a' * 64)  # never gives up the GIL\n"
    )
    program = (
        "import logging; logging.basicConfig(level='INFO', format='%(message)s')\n"
        "from rltui_engine.config.schema import Config\n"
        "from rltui_engine.samples import Episode, Group, Prompt, Sample\n"
        "from rltui_engine.rewards.pool import RewardPool\n"
        f"pool = RewardPool(Config().replace({{'reward.functions': ['{tmp_path}/stuck.py:stuck']}}))\n"
        "pool.score_all([Group(Prompt([], ''), [Episode(Sample([]))])])"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as parent:
        processes = [psutil.Process(int(pid)) for pid in parent.stderr.readline().split()]
        parent.send_signal(signal.SIGKILL)
    try:
        assert len(processes) == 2
        wait_for(lambda: all(is_gone(process.pid) for process in processes))
    finally:
        for process in processes:
            if not is_gone(process.pid):
                process.kill()


def test_names_are_distinct():
    specs = ["math", "/a/math.py:math", "/a/x.py:score", "/b/x.py:score", "/a/y.py:other"]
    names = [entry.name for entry in config_with(reward__functions=specs).reward.entries]
    assert names == ["math", "math.math", "x.score", "x.score.2", "other"]


def test_metrics_leave_out_missing_rewards():
    scores = [Score(1.0, {"a": 1.0, "a/n": 4.0}), Score(0.0, {"a": 0.0}), Score(None, {"a": None}, "why")]
    assert reward_metrics(scores) == pytest.approx(
        {
            "reward/mean": 0.5,
            "reward/std": 0.5,
            "reward/missing": 1 / 3,
            "reward/by/a": 0.5,
            "reward/by/a/n": 4,
        }
    )
    assert reward_metrics(scores[2:])["reward/mean"] is None
