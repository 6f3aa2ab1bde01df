"""verl's function tools, and its limits on an episode."""

from __future__ import annotations

import ast

from rltui_engine.config.yaml_nodes import read_text
from rltui_engine.encoding import Unreadable
from rltui_engine.importers.tables import Rule
from rltui_engine.importers.value import Unconvertible, Value
from rltui_engine.importers.verl.leftovers import AGENT_LOOP, MULTI_TURN

_SWITCHES = f"{MULTI_TURN}.function_tool_path|data.function_tool_path {MULTI_TURN}.enable {AGENT_LOOP}"
_NO_TOOLS = "Episodes have one turn."
_FORMATS = {"hermes": "hermes", "qwen3_coder": "qwen_xml"}
_DECORATOR = "function_tool"

DEFAULTS = {
    AGENT_LOOP: "single_turn_agent",
    f"{MULTI_TURN}.format": "hermes",
    f"{MULTI_TURN}.max_parallel_calls": 1,
    f"{MULTI_TURN}.max_tool_response_length": 256,
    f"{MULTI_TURN}.tool_response_truncate_side": "middle",
}


def _has_turns(file: Value, is_on: Value, loop: Value) -> bool:
    return bool(file.text()) | is_on.flag() | (loop.text() == "tool_agent")


def _tools(file: Value, is_on: Value, loop: Value, most_calls: Value) -> list[str] | None:
    if loop.text() not in ("single_turn_agent", "tool_agent"):
        loop.object("rltui has one loop for agents. A class in environment.factory can answer each turn.")
    if not _has_turns(file, is_on, loop):
        return None
    if not file.text():
        (is_on if is_on.flag() else loop).object(
            "Of multi-turn rollouts, only the tools in function_tool_path carry over. Name plain functions "
            "in environment.tools, or a class in environment.factory."
        )
        return None
    most_calls.note(f"verl runs at most {most_calls.count()} of a turn's tool calls. Here all are run.")
    file.note(f"Tools need no decorator here. Without verl installed, take @{_DECORATOR} and its import out.")
    return [f"{file.text()}:{name}" for name in _decorated(file)]


def _decorated(file: Value) -> list[str]:
    """The functions that the file registers, found without running it."""
    advice = "List the tools in environment.tools, each as file.py:function."
    try:
        tree = ast.parse(read_text(file.path()))
    except (Unreadable, SyntaxError, ValueError, RecursionError, MemoryError):
        raise Unconvertible(file.keys, f"There is no Python file that can be read there. {advice}") from None
    names = []
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)):
        for decorator in function.decorator_list:
            call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
            if ast.unparse(call.func).rpartition(".")[2] == _DECORATOR:
                names.append(function.name)
                if any(ast.unparse(each) != repr(function.name) for each in (*call.args, *call.keywords)):
                    file.object(f"Here {function.name} has its own name, and its docstring's schema.")
    if not names:
        raise Unconvertible(file.keys, f"No function at its top level has @{_DECORATOR}. {advice}")
    return names


def _max_turns(own: Value, answers: Value, *switches: Value) -> float | None:
    if not _has_turns(*switches):
        return None
    limits = [own.positive(), answers.positive() and answers.number() + 1]
    if not any(limits):
        own.note("verl sets no limit on an episode's turns. Here environment.max_turns does.")
    return min(filter(None, limits), default=None)


def _result_tokens(characters: Value, side: Value, *switches: Value) -> int | None:
    if not _has_turns(*switches):
        return None
    if side.text() != "right":
        (side.object if side.given else side.note)("Here a tool's result that is too long loses its end.")
    return characters.count()


RULES = (
    Rule(
        "environment.tools",
        f"{_SWITCHES} {MULTI_TURN}.max_parallel_calls",
        _tools,
        "Each function with `@function_tool`. All calls of a turn are run.",
        idle=_NO_TOOLS,
    ),
    Rule(
        "environment.max_turns",
        f"{MULTI_TURN}.max_assistant_turns {MULTI_TURN}.max_user_turns",
        _max_turns,
        "The first, or the second + 1 if that is less.",
        _SWITCHES,
        _NO_TOOLS,
    ),
    Rule(
        "environment.max_tool_tokens",
        f"{MULTI_TURN}.max_tool_response_length {MULTI_TURN}.tool_response_truncate_side",
        _result_tokens,
        "verl counts characters, so as many tokens keep more. The cut is always at the `right`.",
        _SWITCHES,
        _NO_TOOLS,
    ),
    Rule(
        "environment.tool_format",
        f"{MULTI_TURN}.format",
        lambda name, *switches: name.choose(_FORMATS) if _has_turns(*switches) else None,
        "`qwen3_coder` is `qwen_xml`.",
        _SWITCHES,
        _NO_TOOLS,
    ),
)
