import pytest

ROLLOUT = "actor_rollout_ref.rollout"
TURNS = f"{ROLLOUT}.multi_turn"
FILE = f"{TURNS}.function_tool_path"
TOOLS = """
raise SystemExit("the import must not run this")
import verl
from verl.tools.function_tool import function_tool

@function_tool
def add(a: int, b: int): ...

def helper(): ...

@verl.tools.function_tool.function_tool("search")
async def search(query: str): ...
"""


def test_verls_function_tools_and_limits_carry_over(imported, tmp_path):
    conversion = imported(
        f"verl {FILE}=tools.py {TURNS}.enable=True {ROLLOUT}.agent.default_agent_loop=tool_agent "
        f"{TURNS}.max_assistant_turns=5 {TURNS}.format=qwen3_coder {TURNS}.max_parallel_calls=2",
        tools_py=TOOLS,
    )
    assert {key: value for key, value in conversion.values.items() if key.startswith("environment.")} == {
        "environment.tools": [f"{tmp_path}/tools.py:add", f"{tmp_path}/tools.py:search"],
        "environment.max_turns": 5,
        "environment.max_tool_tokens": 256,
        "environment.tool_format": "qwen_xml",
    }
    assert (conversion.unsupported, conversion.ignored) == ({}, {})
    assert any("at most 2" in note for note in conversion.notes)


def test_a_script_finds_its_tools_from_its_own_folder(imported, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "tools.py").write_text(TOOLS)
    conversion = imported("verl run.sh", run_sh=f"cd sub\npython -m verl.trainer.main_ppo {FILE}=tools.py")
    assert conversion.values["environment.tools"][0] == f"{tmp_path}/sub/tools.py:add"


@pytest.mark.parametrize(
    ("own", "answers", "turns"),
    [("null", "null", None), (4, "null", 4), ("null", 2, 3), (4, 4, 4), (9, 1, 2)],
)
def test_the_tighter_limit_on_turns_counts(imported, own, answers, turns):
    limits = f"{TURNS}.max_assistant_turns={own} {TURNS}.max_user_turns={answers}"
    conversion = imported(f"verl {FILE}=tools.py {limits}", tools_py=TOOLS)
    assert conversion.values.get("environment.max_turns") == turns
    assert any("no limit" in note for note in conversion.notes) == (turns is None)


def test_limits_without_tools_are_ignored(imported):
    conversion = imported(f"verl {TURNS}.max_assistant_turns=4 {TURNS}.format=glm")
    assert (len(conversion.ignored), "environment.max_turns" in conversion.values) == (2, False)


@pytest.mark.parametrize(
    ("arguments", "code", "why"),
    [
        (f"{FILE}=missing.py", "", "no Python file"),
        (f"{FILE}=.", "", "no Python file"),
        (f"{FILE}=tools.py", "def (", "no Python file"),
        (f"{FILE}=tools.py", "a\0", "no Python file"),
        (f"{FILE}=tools.py", "def plain(): ...", "No function at its top level"),
        (f"{FILE}=tools.py", TOOLS.replace('"search"', '"find"'), "search has its own name"),
        (f"{FILE}=tools.py", TOOLS.replace('"search"', "schema={}"), "docstring's schema"),
        (f"{TURNS}.format=glm {FILE}=tools.py", TOOLS, "nothing like glm"),
        (f"{TURNS}.tool_response_truncate_side=left {FILE}=tools.py", TOOLS, "loses its end"),
        (f"{TURNS}.tool_config_path=tools.yaml", "", "environment.factory"),
        (f"{ROLLOUT}.agent.default_agent_loop=mine", "", "one loop"),
        (f"{ROLLOUT}.agent.default_agent_loop=tool_agent", "", "only the tools in function_tool_path"),
    ],
)
def test_what_does_not_carry_over_is_said(imported, arguments, code, why):
    assert why in imported(f"verl {arguments}", tools_py=code).unsupported[arguments.partition("=")[0]]


@pytest.mark.parametrize(("rounds", "turns"), [(0, 1), (3, 4), ("null", None)])
def test_trl_counts_rounds_of_calls(imported, rounds, turns):
    conversion = imported(f"trl --max_tool_calling_iterations {rounds}")
    assert (conversion.values.get("environment.max_turns"), conversion.unsupported) == (turns, {})
