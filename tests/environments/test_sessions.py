"""Episodes' calls of real tools and environments, in real processes."""

import asyncio
import subprocess
import sys
from functools import reduce

import psutil
import pytest

from rltui_engine.environments.pool import EnvironmentPool
from rltui_engine.environments.session import EpisodeFailed
from rltui_engine.environments.toolbox import Toolbox
from rltui_engine.runs.failure import RunFailure
from rltui_engine.samples import Episode, Group, Prompt, Sample, Score, ToolCall, Turn
from tests.support.data import config_with


def prompt(**row):
    return Prompt([], "Q", row=row, messages=[{"role": "user", "content": "Q"}], place="rows.csv, line 2")


async def play(pool, *calls, **row):
    async with pool.session(prompt(**row)) as session:
        await session.reset()
        return [await session.call(name, arguments) for name, arguments in calls]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_with_nothing_set_there_is_no_process_and_nothing_to_say():
    before = psutil.Process().children()
    with EnvironmentPool(config_with(), Toolbox()) as pool:
        async with pool.session(prompt()) as session:
            assert (await session.reset(), await session.respond("hi")) == ("", None)
        assert set(psutil.Process().children()) <= set(before)


async def test_each_mistake_in_a_call_is_a_short_message_of_its_kind(pool_of, caplog):
    takes = "Its arguments are: a, b, kind."
    deep = reduce(lambda inner, _: [inner], range(100_000), [])
    cases = [
        ("add", {"a": 2, "b": "3"}, "50", None),
        ("add", {"a": 2, "kind": "list"}, '{"terms": [2, 1], "mark": "é?"}', None),
        ("awaits", {}, "done", None),
        ("sub", {}, "Error: there is no tool 'sub'. The tools are: add, plain, awaits.", "unknown"),
        ("add", {}, f"Error: add needs the argument 'a'. {takes}", "arguments"),
        ("add", {"a": 1, "scale": 2}, f"Error: add has no argument 'scale'. {takes}", "arguments"),
        (
            "add",
            {"a": "x"},
            "Error: the argument 'a' of add is wrong: Expected `int`, got `str`.",
            "arguments",
        ),
        ("add", {"a": 1, "kind": "leak"}, "Error: ValueError: <masked> is refused", "exception"),
        ("add", {"a": deep}, "Error: the arguments are nested too deeply.", "arguments"),
        ("plain", {"kind": "exit"}, "Error: SystemExit: 3", "exception"),
        ("plain", {"kind": "kill"}, "Error: plain crashed.", "crash"),
        ("add", {"a": 0}, "10", None),
    ]
    pool = pool_of(factory=False, environment__args={"scale": 10, "api_key": "hunter22"})
    assert await play(pool, *(case[:2] for case in cases)) == [case[2:] for case in cases]
    assert "For rows.csv, line 2, the tool add raised ValueError at " in caplog.text
    assert "hunter22" not in caplog.text


async def test_each_episode_has_its_own_environment_whose_hooks_are_no_tools(pool_of, notes):
    pool = pool_of(environment__args={"step": 5})
    async with pool.session(prompt(Name="a", other=1)) as one, pool.session(prompt(Name="b")) as two:
        assert [await one.reset(), await two.reset()] == [" Count, a.", " Count, b."]
        together = await asyncio.gather(*(one.call(name, {}) for name in ("count", "count", "peek", "query")))
        assert [each.text for each in together] == ["5", "10", "10", "7"]
        assert await two.call("peek", {}) == ("0", None)
        assert [await one.respond("hi"), await one.respond("bye")] == ["hi?", None]
        assert {(await one.call(name, {})).error for name in ("close", "reset", "__init__")} == {"unknown"}
    assert notes() == ["reset a", "reset b", "close b", "close a"]


@pytest.mark.parametrize("name", ["plain", "count"])
async def test_the_plain_calls_of_all_episodes_wait_at_once(pool_of, name):
    pool = pool_of()
    results = await asyncio.gather(*(play(pool, (name, {"count": 100})) for _ in range(100)))
    assert {result.error for (result,) in results} == {None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "error"),
    [
        ("awaits", "wait", "timeout"),
        ("plain", "regex", "timeout"),
        ("count", "sleep", "timeout"),
        ("count", "regex", "timeout"),
        ("count", "kill", "crash"),
    ],
)
async def test_a_call_that_hangs_or_dies_costs_no_episode_its_state(pool_of, notes, name, kind, error):
    pool = pool_of(environment__timeout_seconds=0.5)
    count, pid = ("count", {}), ("plain", {})
    guilty, *others = await asyncio.gather(
        play(pool, pid, count, (name, {"kind": kind}), count, name="guilty"),
        *(play(pool, *[count] * 6, name=n) for n in range(3)),
    )
    assert [each.error for each in guilty] == [None, None, error, None]
    assert guilty[-1].text == "2" and "close guilty" in notes()
    assert others == [[(str(n), None) for n in range(1, 7)]] * 3
    await until(lambda: is_gone(guilty[0].text))  # and with it, whatever still ran


@pytest.mark.slow
async def test_calls_that_compute_get_more_processes(pool_of, monkeypatch):
    monkeypatch.setattr("rltui_engine.usercode.pool.usable_cores", lambda: 2)
    pool, pids = pool_of(factory=False), set()

    async def keep_calling():
        while len(pids) < 2:
            pids.update(each.text for each in await play(pool, ("plain", {"kind": "compute"})))

    await asyncio.wait_for(asyncio.gather(*(keep_calling() for _ in range(8))), 60)
    assert all(pid.isdigit() for pid in pids)


async def test_an_environment_that_does_not_come_back_the_same_is_left_out(pool_of, notes):
    with pytest.raises(EpisodeFailed, match="did not come to the same state"):
        await play(pool_of(), ("count", {"kind": "kill"}), ("count", {}), name="a", noisy=True)
    await until(lambda: notes() == ["reset a", "reset a", "close a"])


@pytest.mark.parametrize(
    ("hook", "kind", "says"),
    [
        ("reset", "raise", r"reset\(\) raised ConnectionError at .*code\.py, line 12: refused"),
        ("reset", "sleep", r"reset\(\) took more than 0\.5 s, at .*code\.py, line 8 in trouble"),
        ("respond", "raise", r"respond\(\) raised ConnectionError"),
    ],
)
async def test_a_hook_that_fails_ends_the_episode_and_it_is_still_closed(pool_of, notes, hook, kind, says):
    pool = pool_of(environment__timeout_seconds=0.5)
    with pytest.raises(EpisodeFailed, match=says):
        async with pool.session(prompt(name="a", trouble_in=hook, kind=kind)) as session:
            await session.reset()
            await session.respond("hi")
    await until(lambda: notes() == ["reset a", "close a"])


async def test_a_close_that_fails_is_only_logged(pool_of, caplog):
    assert await play(pool_of(), ("peek", {}), trouble_in="close", kind="raise") == [("0", None)]
    assert "close() raised ConnectionError" in caplog.text


@pytest.mark.parametrize("is_cancelled", [True, False])
async def test_a_stop_closes_an_environment_after_its_call_in_flight(pool_of, notes, is_cancelled):
    pool = pool_of()
    playing = asyncio.create_task(play(pool, ("count", {}), name="a", kind="slow"))
    await until(notes)
    if is_cancelled:
        playing.cancel()
        await asyncio.wait([playing])
    pool.__exit__()
    assert notes() == ["reset a", "opened", "close a"]


async def test_rewards_get_the_environment_before_it_closes_and_the_whole_conversation(pool_of):
    pool = pool_of("named", "in_kwargs", "reads", reward__weights=[10, 100, 0])
    turns = [Turn("assistant", "", 1, (ToolCall("count", {}),)), Turn("tool", "1"), Turn("assistant", "So.")]

    async def episode(counts, **row):
        async with pool.session(prompt(**row)) as session:
            made = Episode(Sample([]), "So.", opening=await session.reset(), turns=turns)
            for _ in range(counts):
                await session.call("count", {})
            await session.judge(made, 1)
        return made

    failed = Episode(Sample([]), score=Score(None, problem="why"), ending="failure")
    episodes = [
        failed,
        await episode(2),
        await episode(0),
        await episode(1, trouble_in="get_reward", kind="raise"),
    ]
    await pool.rewards.score(Group(prompt(), episodes))
    assert episodes[1].score == Score(
        292, {"named": 9, "in_kwargs": 2, "reads": 4, "reads/opened": 1, "environment": 2}
    )
    assert [each.score.total for each in episodes] == [None, 292, 70, None]
    assert failed.score.problem == "why" and "environment raised ConnectionError" in episodes[3].score.problem


async def test_only_an_outage_of_all_calls_stops_the_run(pool_of):
    pool = pool_of(train__prompts_per_step=4)
    fails, works, mistaken = ("plain", {"kind": "raise"}), ("add", {"a": 1}), ("add", {})
    await play(pool, *[fails] * 100, works)  # one bad row
    for _ in range(3):
        await play(pool, *[mistaken] * 30)  # the model's own faults
    # Each failure comes back before the first call does.
    slow = asyncio.create_task(play(pool, ("count", {"count": 2})))
    await asyncio.gather(*(play(pool, *[fails] * 21) for _ in range(3)))
    await play(pool, ("plain", {"count": 2}))
    await slow
    with pytest.raises(RunFailure, match=r"(?s)The last 64 calls of tools all failed.*raise ConnectionError"):
        for _ in range(32):
            await play(pool, fails, mistaken, fails)


async def test_so_does_an_environment_that_never_resets(pool_of):
    pool = pool_of(train__prompts_per_step=4)
    results = await asyncio.gather(
        *(play(pool, trouble_in="reset", kind="raise") for _ in range(32)), return_exceptions=True
    )
    (stop,) = [each for each in results if not isinstance(each, EpisodeFailed)]
    assert stop.code == "environment-failed" and "32 resets of the environment all failed" in stop.message


@pytest.mark.slow
async def test_a_killed_driver_leaves_no_tool_process(pool_of, tmp_path):
    program = f"""
import asyncio
from rltui_engine.config.schema import Config
from rltui_engine.environments.pool import EnvironmentPool
from rltui_engine.environments.toolbox import Toolbox
from rltui_engine.samples import Prompt
async def main():
    config = Config().replace({{"environment.factory": "{tmp_path}/code.py:Counter"}})
    toolbox = Toolbox([{{"function": {{"name": name}}}} for name in ("daemon", "count")], ("daemon", "count"))
    async with EnvironmentPool(config, toolbox).session(Prompt([], "")) as session:
        await session.reset()
        print((await session.call("daemon", {{}})).text, flush=True)
        await session.call("count", {{"kind": "regex"}})
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as driver:
        processes = [psutil.Process(int(pid)) for pid in driver.stdout.readline().split()]
        driver.kill()
    try:
        assert len(processes) == 2
        await until(lambda: all(is_gone(each.pid) for each in processes))
    finally:
        for each in processes:
            if not is_gone(each.pid):
                each.kill()
