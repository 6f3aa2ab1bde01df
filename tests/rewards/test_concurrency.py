"""Calls that overlap: their limits, and that one call's trouble costs no other its sample."""

import asyncio

import pytest

from rltui_engine.rewards import pool as pool_module
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.samples import Prompt, episodes_of
from rltui_engine.usercode import process
from tests.support.data import config_with
from tests.support.episodes import answered

CODE = """
import asyncio, os, re, signal, time
flying = []
def trouble(response):
    if response == "regex": re.match("(a+)+b", "a" * 64)
    if response == "sleep": time.sleep(99)
    if response == "kill": os.kill(os.getpid(), 9)
    if response == "raise": raise KeyError("oops")
    if response == "block": time.sleep(0.2)
async def waits(response):
    flying.append(1)
    peak = len(flying)
    trouble(response)
    await asyncio.sleep(99 if response == "wait" else 0.2)
    flying.pop()
    return {"score": 1, "peak": peak, "pid": os.getpid()}
def plain(response):
    flying.append(1)
    peak = len(flying)
    trouble(response)
    time.sleep(0.2)
    flying.pop()
    return {"score": 1, "peak": peak, "pid": os.getpid()}
def main_thread(response):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    return asyncio.run(asyncio.sleep(0, 1))
def sizes(completions):
    time.sleep(0.2)
    return [len(completions)] * len(completions)
def computes(response):
    return sum(range(10**7)) > 0
"""
THREADED = {"function": "plain", "concurrency": 8}


@pytest.fixture
def pool_of(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.3)
    (tmp_path / "r.py").write_text(CODE)

    def make(*entries, **settings):
        entries = [each if isinstance(each, dict) else {"function": each} for each in entries]
        functions = [each | {"function": f"{tmp_path}/r.py:{each['function']}"} for each in entries]
        return RewardPool(config_with(reward__functions=functions, **settings))

    return make


def group(*responses):
    return answered(Prompt([], "Q"), responses)


def scores(pool, *responses):
    groups = [answered(Prompt([], f"Q{n}"), [text]) for n, text in enumerate(responses)]
    pool.score_all(groups)
    return [episode.score for episode in episodes_of(groups)]


@pytest.mark.parametrize(
    ("entry", "peak"),
    [({"function": "waits"}, 6), ({"function": "waits", "concurrency": 9}, 9), (THREADED, 8)],
)
def test_calls_reach_their_limit_and_leave_the_main_thread_to_plain_functions(pool_of, entry, peak):
    with pool_of(entry, "main_thread", reward__concurrency=6) as pool:
        found = scores(pool, *["a"] * 20)
    assert max(score.parts[f"{entry['function']}/peak"] for score in found) == peak
    assert {score.total for score in found} == {2}


def test_the_limit_holds_over_all_processes(pool_of):
    with pool_of("waits", reward__concurrency=2, reward__processes=2) as pool:
        scores(pool, *["a"] * 10)  # until both have started
        found = scores(pool, *["a"] * 4)
    assert len({score.parts["waits/pid"] for score in found}) == 2
    assert {score.parts["waits/peak"] for score in found} == {1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "trouble", "says"),
    [
        ("waits", "wait", "r.py, line 14 in waits"),
        ("waits", "regex", "took more than 1 s"),
        ("waits", "kill", "signal 9"),
        (THREADED, "sleep", "r.py, line 6 in trouble"),
        (THREADED, "regex", "took more than 1 s"),
    ],
)
def test_a_call_that_hangs_blocks_or_dies_costs_only_its_sample(pool_of, entry, trouble, says):
    long = "a" * 100_000  # more than a pipe holds
    with pool_of(entry, reward__timeout_seconds=1) as pool:
        found = scores(pool, "a", trouble, long, long)
        (later,) = scores(pool, "a")
    assert [score.total for score in (*found, later)] == [1, None, 1, 1, 1]
    assert says in found[1].problem
    assert 1 in [value for name, value in later.parts.items() if name.endswith("peak")]  # in a new process


def test_calls_that_all_block_the_loop_do_not_use_up_each_others_time(pool_of):
    with pool_of("waits", reward__timeout_seconds=1) as pool:
        found = scores(pool, *["block"] * 9)
    assert {score.total for score in found} == {1}
    assert max(score.parts["waits/peak"] for score in found) > 1


def test_failures_that_come_first_do_not_pass_for_a_broken_reward(pool_of):
    with pool_of("waits") as pool:
        assert [score.total for score in scores(pool, *["a", "a", "raise"] * 20)] == [1, 1, None] * 20


def test_groups_that_fail_first_do_not_pass_for_a_broken_reward(pool_of):
    groups = [group(*["raise" if n % 3 == 2 else "a"] * 2) for n in range(60)]
    with pool_of({"function": "waits", "concurrency": 120}) as pool:
        pool.score_all(groups)
    assert sum(bool(each.rewards) for each in groups) == 40


def test_a_group_is_scored_while_an_earlier_one_waits_and_that_one_can_be_cancelled(pool_of):
    async def main(pool):
        slow = asyncio.create_task(pool.score(stuck))
        await pool.score(quick)
        slow.cancel()
        await pool.score(later)

    stuck, quick, later = group("a", "wait"), group("a", "a"), group("a")
    with pool_of("waits") as pool:
        asyncio.run(main(pool))
    assert (stuck.rewards, quick.rewards, later.rewards) == ([], [1, 1], [1])


def test_a_function_at_its_limit_holds_up_no_other(pool_of, tmp_path):
    code = f"async def notes(response): return open('{tmp_path}/' + response, 'w').write('x')"
    (tmp_path / "r.py").write_text(CODE + code)

    async def main(pool):
        scoring = asyncio.gather(pool.score(group("wait")), pool.score(group("behind")))
        while not (tmp_path / "behind").exists():
            await asyncio.sleep(0.01)
        scoring.cancel()

    with pool_of({"function": "waits", "concurrency": 1}, "notes") as pool:
        asyncio.run(asyncio.wait_for(main(pool), 20))


def test_calls_that_overlap_and_a_plain_function_take_turns_in_one_process(pool_of):
    groups = [group("a") for _ in range(12)]
    with pool_of("main_thread", "waits", reward__processes=1) as pool:
        pool.score_all(groups)
    assert max(each.score.parts["waits/peak"] for each in episodes_of(groups)) >= 6


def test_groups_that_end_while_a_batched_function_is_busy_share_its_next_call(pool_of):
    async def main(pool):
        await pool.score(first)
        await asyncio.gather(*(pool.score(each, step=int(each is later[-1])) for each in later))

    first, later = group(*"a" * 8), [group(*"a" * 8) for _ in range(11)]
    with pool_of("sizes") as pool:
        asyncio.run(main(pool))
    assert [each.rewards[0] for each in (first, *later)] == [8, *[64] * 8, 16, 16, 8]


def test_only_a_plain_function_that_waits_is_told_of_concurrency(pool_of, monkeypatch):
    monkeypatch.setattr(pool_module, "_LONG_WAIT_SECONDS", 0.1)
    with pool_of("computes", "waits", "plain") as pool:
        (alert,) = pool.score_all([group("a", "b")])
        assert not pool.score_all([group("a", "b")])
    assert alert.code == "reward-waits" and "r.py:plain, concurrency: 64}" in alert.message
