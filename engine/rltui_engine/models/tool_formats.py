"""The ways in which models write tool calls, and how to read each from a turn's text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rltui_engine.samples import ToolCall

Schema = dict[str, Any]  # {"type": "function", "function": {"name", "description", "parameters"}}

_DEEPEST = 32  # levels of lists and objects in arguments; what stores and sends them is recursive
_TAGGED = r"<tool_call>(?P<call>.*?)(?:</tool_call>|\Z)"
# Llama's call is a whole turn of bare JSON. Its keys tell it from an answer in JSON.
_BARE = (
    r"(?:\A|(?<=</think>))\s*"
    r'(?:<\|python_tag\|>|(?=\{(?=.*"name")(?=.*"(?:parameters|arguments)")))(?P<call>.*)'
)
_THINKING = r"<think>.*?(?:</think>|\Z)|(?P<unopened></think>)"
_FUNCTION = re.compile(r"\s*<function=([^<>\n]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


@dataclass(frozen=True)
class ToolFormat:
    name: str
    pattern: str  # finds a call, with its body in the group `call`
    read_body: Callable[[str, Sequence[Schema]], Iterator[ToolCall]]  # raises ValueError
    write: Callable[[ToolCall], str]

    @property
    def example(self) -> str:
        return self.write(ToolCall("NAME", {"KEY": "VALUE"}))

    def read(self, turn: str, before: str, tools: Sequence[Schema]) -> tuple[str, list[ToolCall]]:
        """A turn's text without the calls that can be read, and its calls. None inside thinking counts.

        `before` is the text that the turn follows, in which a template may have opened the thinking.
        """
        opened = "<think>" if before.rstrip().endswith("<think>") else ""
        text, kept, end = opened + turn, "", len(opened)
        calls: list[ToolCall] = []
        for found in re.finditer(f"{_THINKING}|{self.pattern}", text, re.DOTALL):
            if found["unopened"]:  # so all until here was thinking
                calls, kept, end = [], "", len(opened)
            elif found["call"] is not None:
                try:
                    calls += list(self.read_body(found["call"], tools))
                    kept, end = kept + text[end : found.start()], found.end()
                except (ValueError, RecursionError) as problem:
                    cause = "it is not valid JSON" if isinstance(problem, json.JSONDecodeError) else problem
                    calls.append(unreadable(f"{cause}. Write it as {self.example}"))
        return (kept + text[end:]).strip(), calls


def unreadable(cause: str) -> ToolCall:
    return ToolCall("", {}, f"Error: the tool call can't be read: {cause}")


def as_call(value: Any) -> ToolCall:
    """From a call's JSON, in any of the usual spellings. Raises ValueError."""
    call = value.get("function", value) if isinstance(value, dict) else None
    if not isinstance(call, dict) or not isinstance(call.get("name"), str) or not call["name"]:
        raise ValueError("it names no tool")
    arguments = call.get("arguments", call.get("parameters")) or {}
    if isinstance(arguments, str):  # as in OpenAI's API
        arguments = json.loads(arguments)
    if not isinstance(arguments, dict):
        raise ValueError("its arguments are not an object")
    if _is_deeper(arguments, _DEEPEST):
        raise ValueError("its arguments are nested too deeply")
    return ToolCall(call["name"], arguments)


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    children = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(child, levels - 1) for child in children)


def _read_json(body: str, _: Sequence[Schema]) -> Iterator[ToolCall]:
    """One object, or several with semicolons between them."""
    while True:
        body = body.strip()
        value, end = json.JSONDecoder().raw_decode(body)
        yield as_call(value)
        if not (body := body[end:].strip().removeprefix(";")):
            return


def _read_xml(body: str, tools: Sequence[Schema]) -> Iterator[ToolCall]:
    function = _FUNCTION.fullmatch(body)
    if not function or _PARAMETER.sub("", function[2]).strip():
        raise ValueError("its tags don't match")
    name = function[1].strip()
    schemas = (tool["function"].get("parameters") or {} for tool in tools if tool["function"]["name"] == name)
    declared = next(schemas, {}).get("properties") or {}
    arguments = {key: _typed(text, declared.get(key)) for key, text in _PARAMETER.findall(function[2])}
    yield as_call({"name": name, "arguments": arguments})


def _typed(text: str, declared: Any) -> Any:
    """XML has only text, so the schema decides whether 7 is a number."""
    kinds = declared.get("type", ()) if isinstance(declared, dict) else "string"
    if "string" in kinds:
        return text
    try:
        return _PYTHON_WORDS[text.strip()] if text.strip() in _PYTHON_WORDS else json.loads(text)
    except ValueError:
        return text


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _write_hermes(call: ToolCall) -> str:
    return f"<tool_call>{_json({'name': call.name, 'arguments': call.arguments})}</tool_call>"


def _write_xml(call: ToolCall) -> str:
    parameters = "".join(
        f"<parameter={key}>\n{value if isinstance(value, str) else _json(value)}\n</parameter>\n"
        for key, value in call.arguments.items()
    )
    return f"<tool_call>\n<function={call.name}>\n{parameters}</function>\n</tool_call>"


def _write_llama(call: ToolCall) -> str:
    return _json({"name": call.name, "parameters": call.arguments})


HERMES = ToolFormat("hermes", _TAGGED, _read_json, _write_hermes)
FORMATS = {
    each.name: each
    for each in (
        HERMES,
        ToolFormat("qwen_xml", _TAGGED, _read_xml, _write_xml),
        ToolFormat("llama", _BARE, _read_json, _write_llama),
    )
}


def spelled_out(
    messages: Sequence[dict[str, Any]], tools: Sequence[Schema], form: ToolFormat
) -> list[dict[str, Any]]:
    """The conversation for a template that knows no tools: schemas, calls and results as plain text."""
    plain: list[dict[str, Any]] = []
    for index, message in enumerate(messages):
        role, content = message["role"], message["content"]
        if role == "tool":
            role, content = "user", f"Result: {content}"  # a small model mixes up two tags that start alike
            if index and messages[index - 1]["role"] == "tool":  # one turn's results are one message
                content = f"{plain.pop()['content']}\n{content}"
        calls = (form.write(as_call(call)) for call in message.get("tool_calls") or ())
        plain.append({"role": role, "content": "\n".join(filter(None, (content, *calls)))})
    if tools:
        # Not in a system message of its own, which some templates refuse.
        listed = "\n".join(_json(tool["function"]) for tool in tools)
        guide = f"You can call these tools:\n{listed}\nTo call one, write {form.example}"
        plain[0]["content"] = f"{guide}\n\n{plain[0]['content']}"
    return plain
