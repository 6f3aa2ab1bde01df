"""Carries a conversation on in token ids: reads the model's turn, and writes what follows it.

What was sampled is never rendered again, since a template may rewrite it and a tokenizer may split it
otherwise. The template only supplies the text between two turns, which it renders after a stand-in.
"""

from __future__ import annotations

import json
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from rltui_engine.config.schema import Config
from rltui_engine.findings import Refusal, refuse
from rltui_engine.models.response_parser import ResponseParser
from rltui_engine.models.tokenizer import PromptTokenizer
from rltui_engine.models.tool_formats import FORMATS, HERMES, Schema, ToolFormat, spelled_out
from rltui_engine.samples import Conversation, Prompt, ToolCall, Turn

TOOLS_COLUMN = "tools"
CUT = "\n[cut off]"

# Letters and digits pass through any template unchanged, and nothing from outside can hold these.
_STAND_IN, _BREAK = (f"x{secrets.token_hex(12)}" for _ in range(2))
_LONGEST_TOKEN = 128  # characters
_CALL = ToolCall("made_up_tool", {"text": _STAND_IN, "count": 7})
_PARAMETERS = {
    name: {"type": kind, "description": name} for name, kind in (("text", "string"), ("count", "integer"))
}
_TOOL = {
    "type": "function",
    "function": {
        "name": _CALL.name,
        "description": "Shows how the template writes a call.",
        "parameters": {"type": "object", "properties": _PARAMETERS, "required": list(_PARAMETERS)},
    },
}
_QUESTION = {"role": "user", "content": "Go on."}
_RESULT = Turn("tool", "made-up result", name=_CALL.name)


class Dialogue:
    def __init__(
        self, tokenizer: PromptTokenizer, tools: Sequence[Schema], tool_format: str, stop: Sequence[str] = ()
    ) -> None:
        """`tools` are the environment's. A token among the `stop` texts ends a turn, as an end token does."""
        if not tokenizer.has_chat_template:
            message = (
                "An environment needs a chat template to carry the conversation, and the model has none. "
                "Use an instruction-tuned model, or set model.chat_template."
            )
            raise refuse("chat-template-missing", message, "model.chat_template", "model.name")
        self.tools = list(tools)
        self.fingerprint = repr((self.tools, tool_format))
        self._tokenizer, self._choice = tokenizer, tool_format
        controls = tokenizer.control_tokens()
        self._ends = {text: n for text, n in controls.items() if n in tokenizer.eos_ids or text in stop}
        self._end = re.compile(_any_of(self._ends))
        self._control_start = re.compile(f"(?={_any_of(controls)})(.)", re.DOTALL)

    def offered(self, row: dict[str, Any]) -> list[Schema]:
        """The tools in a row's prompt: those of its column, or else the environment's. Raises ValueError."""
        listed = row.get(TOOLS_COLUMN)
        if isinstance(listed, str):
            listed = json.loads(listed) if listed.lstrip().startswith("[") else listed.strip() or None
        if listed is None or listed != listed:  # NaN is pandas' empty cell
            return self.tools
        if not isinstance(listed, list):
            raise ValueError("it is not a list")
        return [self._schema(each) for each in listed]

    def render(self, messages: Conversation, tools: Sequence[Schema]) -> str:
        if self._knows_tools:
            return self._tokenizer.render(messages, tools)
        return self._tokenizer.render(spelled_out(messages, tools, FORMATS.get(self._choice, HERMES)))

    def opened(self, prompt: Prompt, opening: str) -> tuple[str, list[int]]:
        """The text and the ids of a prompt to which an environment has added."""
        text = self.render(prompt.opened(self.as_text(opening)), self.offered(prompt.row))
        return text.replace(_BREAK, ""), self.encode(text)

    def as_text(self, text: str) -> str:
        """Marks text from outside, so that `encode` finds none of the model's control tokens in it."""
        return self._control_start.sub(rf"\1{_BREAK}", text.encode(errors="replace").decode())

    def encode(self, text: str) -> list[int]:
        first, *rest = text.split(_BREAK)
        encode, end = self._tokenizer.encode_response, next(iter(self._ends), "")
        # After an end token, because some tokenizers put a space before the start of a text.
        return encode(first) + [token for piece in rest for token in encode(end + piece)[bool(end) :]]

    def count(self, text: str) -> int:
        return len(self.encode(self.as_text(text)))

    def cut(self, text: str, limit: int) -> tuple[str, int]:
        """A tool's result within `limit` tokens, saying so if it is cut, and its tokens."""
        ids = self.encode(self.as_text(text[: (limit + 1) * _LONGEST_TOKEN]))
        if len(ids) <= limit:
            return text, len(ids)
        room = limit - len(self.encode(CUT))
        kept, notice = (room, CUT) if room > 0 else (limit, "")
        return self._tokenizer.decode(ids[:kept], keep_special=True).rstrip("\ufffd") + notice, limit

    def read(self, ids: Sequence[int], before: str, tools: Sequence[Schema]) -> Turn:
        """The model's turn, with its calls if it was offered a tool. `before` is the text ahead of it."""
        written = self._tokenizer.decode(ids, keep_special=True)
        text, calls = self._read(self.parser, written, before, tools) if tools else ("", [])
        return Turn("assistant", text if calls else self._tokenizer.decode(ids), len(ids), tuple(calls))

    def between(self, last: int, replies: Sequence[Turn], tools: Sequence[Schema]) -> tuple[str, list[int]]:
        """The text and the ids from a turn whose last token is `last` to the start of the model's next."""
        text = self._after_stand_in(replies, tools)
        ids = self.encode(text)
        # The model has written the end token itself, unless a stop text ended its turn.
        return text.replace(_BREAK, ""), ids[1:] if last in self._ends.values() else ids

    @cached_property
    def parser(self) -> ToolFormat | ResponseParser:
        """Whatever reads back the call that the template writes."""
        if not self._knows_tools:
            return FORMATS.get(self._choice, HERMES)
        prompt, written = self._made_up_call()
        candidates: list[ToolFormat | ResponseParser] = [
            each for each in FORMATS.values() if self._choice in ("auto", each.name)
        ]
        template = self._tokenizer.response_template or {}
        if self._choice == "auto" and "tool_calls" in template.get("fields", ()):
            candidates.insert(0, ResponseParser(template))
        if not self._writes_calls and (self._choice != "auto" or "<tool_call>" in prompt):
            return candidates[0]  # the template tells the model how to call, and writes no call itself
        for candidate in candidates:
            if self._read(candidate, written, prompt, [_TOOL])[1] == [_CALL]:
                return candidate
        shown = written.replace(_STAND_IN, "…")[:200]
        unknown = "no format that rltui reads" if self._choice == "auto" else f"not {self._choice}"
        way_out = "simple" if self._choice == "auto" else "auto"
        message = (
            f"The chat template writes a tool call as {shown!r}, which is {unknown}. "
            f"Set environment.tool_format={way_out}."
        )
        raise refuse("tool-format-unknown", message, "environment.tool_format", "model.chat_template")

    @property
    def format_name(self) -> str:
        return self.parser.name if self._knows_tools or self._choice in FORMATS else "simple"

    def rehearse(self, role: str) -> tuple[str, int]:
        """A made-up turn with its reply from "tool" or "user", and the tokens that the template adds to that.

        Refuses a template that loses a reply, or can't be carried on after one.
        """
        tools = [_TOOL] if role == "tool" else []
        reply = _RESULT if tools else Turn("user", "made-up reply")
        replies = [reply, replace(reply, text="other result")] if tools else [reply]
        if not all(each.text in self._after_stand_in(replies, tools) for each in replies):
            raise self._cannot_carry(f"it leaves out what the {role} says after the model's turn")
        turn = self._end.sub("", self._made_up_call()[1]).replace(_STAND_IN, "…") if tools else "…"
        between = self._after_stand_in([reply], tools)
        return turn + between, len(self.encode(between)) - self.count(reply.text)

    @cached_property
    def _knows_tools(self) -> bool:
        try:
            return self._choice != "simple" and _CALL.name in self._tokenizer.render([_QUESTION], [_TOOL])
        except Exception:  # a template is a program, and may raise anything
            return False

    @cached_property
    def _writes_calls(self) -> bool:
        return _STAND_IN in self._with_stand_in(Turn("assistant", "", calls=(_CALL,)), [_RESULT], [_TOOL])[0]

    def _schema(self, listed: Any) -> Schema:
        if isinstance(listed, str):
            if own := [tool for tool in self.tools if tool["function"]["name"] == listed]:
                return own[0]
            raise ValueError(f"the environment has no tool named {listed[:60]!r}")
        function = listed.get("function", listed) if isinstance(listed, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise ValueError("an entry is neither a tool's name nor its schema")
        return {"type": "function", "function": _without_nulls(function)}

    def _read(
        self, parser: ToolFormat | ResponseParser, written: str, before: str, tools: Sequence[Schema]
    ) -> tuple[str, list[ToolCall]]:
        if isinstance(parser, ToolFormat):
            written = self._end.sub("", written)
        return parser.read(written, before, tools)

    def _made_up_call(self) -> tuple[str, str]:
        """A prompt, and the turn in which the template calls the made-up tool after it."""
        prompt = self.render([_QUESTION], [_TOOL])
        whole, end = self._with_stand_in(Turn("assistant", "", calls=(_CALL,)), [_RESULT], [_TOOL])
        shared = os.path.commonprefix([prompt, whole])  # noqa: RUF071  # of texts, not of paths
        start = re.sub(r"<[^<>]*\Z", "", shared)  # not within a tag
        return start, whole[len(start) : end.end()] if end else ""

    def _after_stand_in(self, replies: Sequence[Turn], tools: Sequence[Schema]) -> str:
        """All replies are rendered at once, since many templates put several results in one message."""
        marked = [
            Turn(each.role, self.as_text(each.text), name=each.name and self.as_text(each.name))
            for each in replies
        ]
        calls = (ToolCall(marked[0].name or "unknown", _CALL.arguments),) if marked[0].role == "tool" else ()
        text = "" if calls and self._writes_calls else _STAND_IN  # Gemma puts text after the results
        whole, end = self._with_stand_in(Turn("assistant", text, calls=calls), marked, tools)
        if _STAND_IN not in whole:
            raise self._cannot_carry("it leaves out the model's earlier turns")
        if not end:
            raise self._cannot_carry(
                "it ends the model's turn with no token that stops generation",
                "Add the template's end token to rollout.stop",
            )
        return whole[end.start() :]

    def _with_stand_in(
        self, turn: Turn, replies: Sequence[Turn], tools: Sequence[Schema]
    ) -> tuple[str, re.Match[str] | None]:
        """A short conversation, and in it the token that ends the model's turn."""
        messages = [_QUESTION, turn.message, *(reply.message for reply in replies)]
        # Some templates match results to calls by an id, which Mistral's wants to be nine characters long.
        for call in messages[1].get("tool_calls", ()):
            call["id"] = "call00000"
        for message in messages[2:] if turn.calls else ():
            message["tool_call_id"] = "call00000"
        try:
            whole = self.render(messages, tools)
        except Exception as problem:
            raise self._cannot_carry(f"it fails on a second turn: {problem}") from None
        place = whole.rfind(_STAND_IN)
        return whole, self._end.search(whole, place) if place >= 0 else None

    def _cannot_carry(self, cause: str, way_out: str = "") -> Refusal:
        way_out = way_out or (
            "Set environment.tool_format=simple" if self._knows_tools else "Use another model"
        )
        message = (
            f"The chat template can't carry a conversation: {cause.rstrip('.')}. "
            f"{way_out}, or set model.chat_template."
        )
        return refuse("chat-template-no-turns", message, "model.chat_template", "environment.tool_format")


def dialogue_for(config: Config, tokenizer: PromptTokenizer, tools: Sequence[Schema]) -> Dialogue | None:
    own = config.environment
    return Dialogue(tokenizer, tools, own.tool_format, config.rollout.stop) if own.is_set else None


def _any_of(texts: Sequence[str] | dict[str, int]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _without_nulls(value: Any) -> Any:
    """Parquet fills in a null wherever one tool has a parameter that another lacks."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return value
