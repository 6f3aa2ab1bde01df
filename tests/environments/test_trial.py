"""What the check makes of tools and environments."""

import re
import runpy

import pytest

from rltui_engine.environments.trial import try_environment
from rltui_engine.preflight.probes import probe_quickly
from rltui_engine.rewards.trial import try_rewards
from tests.support.data import config_with, write_jsonl

SOUND = '''
from __future__ import annotations
import functools, pathlib
from typing import Literal
def note(text):
    with pathlib.Path(__file__).with_name("notes").open("a") as file: file.write(text + "\\n")
@functools.cache
def search(query: str, limit: int = 3, order: Literal["new", "old"] | None = None) -> list[str]:
    """Looks it up.

    Args:
        query: What to look for.
        limit: How many.
        order: Which first.
    """
    note("search")
async def fetch(page: str, url, **options):
    """Gets a page.

    Args:
        page: Its name.
    """
class Game:
    def __init__(self, size): pass
    def reset(self, prompt, secret, **row):
        note("reset")
        return f" Up to {secret * 2}."
    def guess(self, number: int):
        """Tries a number.

        Args:
            number: Yours.
        """
        note("guess")
    @property
    def score(self): raise RuntimeError("not yet")
    def _helper(self): pass
    def respond(self, message): note("respond")
    def get_reward(self): return 0
    def close(self): note("close")
def won(completions, environments): return [each.won for each in environments]
'''


@pytest.fixture
def config_of(tmp_path):
    def make(code, tools=(), factory=None, rewards=(), **settings):
        (file := tmp_path / "code.py").write_text(code)
        return config_with(
            data__train=[write_jsonl(tmp_path / "rows.jsonl", [{"prompt": "Guess.", "secret": 4}])],
            environment__tools=[f"{file}:{name}" for name in tools],
            environment__factory=factory and f"{file}:{factory}",
            reward__functions=[f"{file}:{name}" for name in rewards],
            **settings,
        )

    return make


def said(findings):
    return "\n".join(f"{each.severity} {each.code}: {each.message}" for each in findings)


@pytest.mark.slow
async def test_it_gives_transformers_schemas_resets_once_and_calls_no_tool(config_of, tmp_path, notes):
    from transformers.utils import get_json_schema

    args = {"url": "here", "size": 9, "sise": 9}
    config = config_of(SOUND, ["search", "fetch"], "Game", ["won"], environment__args=args)
    toolbox, opening, findings = try_environment(config, "train")  # with a loop running, as in a notebook
    own = runpy.run_path(str(tmp_path / "code.py"))
    assert toolbox.schemas[::2] == [get_json_schema(own["search"]), get_json_schema(own["Game"](1).guess)]
    assert list(toolbox.schemas[1]["function"]["parameters"]["properties"]) == ["page"]
    assert (toolbox.methods, toolbox.responds, toolbox.has_reward) == (("guess",), True, True)
    assert opening == " Up to 8." and notes() == ["close", "reset", "close"]
    assert re.fullmatch(
        r"warning environment-argument-unused: .*'sise'.*\n"
        r"warning reward-fails: .*line 1 with no call in it, the reward won raised AttributeError.*",
        said(findings),
    )
    assert try_rewards(config) == []


@pytest.mark.slow
def test_every_tool_that_cannot_be_offered_is_named_at_once(config_of):
    code = '''
def bare(a: int): pass
def unhinted(a):
    """Does."""
def untold(a: int):
    """Does."""
def twice():
    """Does."""
class Game:
    def reset(self): pass
    def twice(self):
        """Does."""
    def helper(self): pass
'''
    config = config_of(code, ["bare", "unhinted", "untold", "absent", "twice"], "Game")
    lines = said(try_environment(config, "train").findings).splitlines()
    expected = [
        "absent is not a function in .* defines bare, unhinted, untold, twice",
        "bare can't be described .* no docstring",
        "unhinted .* missing a type hint",
        "untold .* no description for the argument 'a'",
        "helper .* begin its name with an underscore",
        "twice has the name of another tool",
    ]
    for line, says in zip(lines, expected, strict=True):
        assert re.match(f"error environment-unloadable: The tool {says}", line)


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("class Other: pass", "Game is not a class in .* defines Other"),
        ("import absent", r"Game raised ModuleNotFoundError at .*code\.py, line 1"),
        ("import os; os._exit(3)", r"Loading environment\.factory ended its process \(exit status 3\)"),
        ("class Game: pass", r"Game has no method reset"),
        ("def Game(url): pass", r"Game needs 'url'\. Give it in environment\.args"),
        ("class Game:\n def reset(self): pass", "error setting-missing: Nothing would score"),
        ("class Game:\n def reset(self, level): pass", r"rows\.jsonl, line 1, .*reset\(\) raised .*'level'"),
        ("class Game:\n def reset(self): return 1, {}", "returned a tuple, not text for the prompt or None"),
    ],
)
def test_an_environment_that_cannot_play_is_refused(config_of, code, says):
    findings = try_environment(config_of(code, factory="Game"), "train").findings
    assert re.search(says, said(each for each in findings if each.severity == "error"))


def test_a_reward_that_wants_environments_needs_a_factory(config_of):
    assert "Only the episodes of an environment.factory" in said(
        try_rewards(config_of(SOUND, rewards=["won"]))
    )


def test_a_quick_check_resets_nothing_and_allows_for_files_on_another_machine(config_of, tmp_path):
    config = config_of("class Game:\n def reset(self): 1 / 0\n def get_reward(self): pass", factory="Game")
    _, findings, unchecked = probe_quickly(config, "train", files_may_be_elsewhere=True)
    assert "error" not in said(findings) and "the environment's reset" in unchecked
    (tmp_path / "code.py").unlink()
    _, findings, unchecked = probe_quickly(config, "train", files_may_be_elsewhere=True)
    assert "warning file-not-here" in said(findings) and "environment.factory" in unchecked
