"""The list of runs remembers those that have ended, and never gives one that is out of date."""

import os
import shutil
from unittest import mock

import pytest

from rltui_engine.home import cache_folder
from rltui_engine.runs import listing
from rltui_engine.runs.listing import list_runs
from tests.support.runs import append, finished, make_run, started, step


@pytest.fixture(autouse=True)
def own_cache(own_home, tmp_path, monkeypatch):
    monkeypatch.setenv("RLTUI_CACHE", str(tmp_path / "cache"))


def ended(name):
    return make_run(name, started(), step(1, 0.25), finished("stopped", 1))


def read_by(action):
    with mock.patch.object(listing, "summarize", wraps=listing.summarize) as summarize:
        action()
    return sorted(call.args[0].name for call in summarize.call_args_list)


def in_a_new_process():
    listing._listing.cache_clear()
    return list_runs()


def test_only_live_runs_are_read_again_even_by_the_next_command():
    ended("a"), make_run("killed", started())
    with make_run("live", started()).hold_lock():
        first = list_runs()
        assert read_by(list_runs) == read_by(in_a_new_process) == ["live"]
        assert list_runs() == first
    assert {each.name: each.status for each in list_runs()} == {
        "a": "stopped",
        "killed": "failed",
        "live": "failed",
    }


@pytest.mark.parametrize("look", [list_runs, in_a_new_process])
def test_a_resume_a_rename_and_a_removal_show_at_once(look):
    folder = ended("a")
    list_runs()
    with folder.hold_lock():
        assert look()[0].status == "running"
        append(folder, started(1), step(2, 0.75), finished("completed", 2))
    assert [(each.status, each.reward) for each in look()] == [("completed", 0.75)]
    moved = folder.path.rename(folder.path.with_name("b"))
    assert [(each.name, each.path) for each in look()] == [("b", str(moved))]
    shutil.rmtree(moved)
    assert look() == []


def test_the_first_runs_are_those_that_changed_last_and_no_other_is_read():
    for number, name in enumerate("cadb"):
        for file in ended(name).path.iterdir():
            os.utime(file, (number + 1, number + 1))
    assert read_by(lambda: list_runs(2)) == ["b", "d"]
    assert read_by(list_runs) == ["a", "c"]


def test_a_cache_that_is_damaged_or_unwritable_only_costs_time():
    ended("a")
    first = list_runs()
    [file] = cache_folder().glob("summaries/*")
    assert file.stat().st_mode & 0o077 == 0
    file.write_text('[1, {"a"')
    assert in_a_new_process() == first
    shutil.rmtree(cache_folder())
    cache_folder().touch()
    assert in_a_new_process() == first
