"""How one file's rows become conversations: its prompt and answer columns, and the prompt template."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from rltui_engine.config.schema import DataConfig
from rltui_engine.data.columns import (
    ABSENT,
    ANSWER_NAMES,
    PROMPT_NAMES,
    TRANSCRIPTS,
    as_answer,
    as_text,
    column_names,
    find_column,
    listing,
    lookup,
    plain_name,
)
from rltui_engine.data.table import BadData, Row, excerpt
from rltui_engine.findings import Finding, warning

Messages = list[dict[str, Any]]

MAX_PROMPT_CHARACTERS = 2_000_000
# Group 1 is LaTeX that owns the braces: the model is meant to read "\boxed{answer}", not the answer.
_FIELD = re.compile(r"(\\[A-Za-z]{2,})?\{([^\W\d][\w .-]*)\}")
_ATTACHMENTS = ("image", "images", "image_url", "video", "audio")
_SPEAKERS = {"human": "user", "gpt": "assistant"}


@dataclass(frozen=True)
class Conversation:
    messages: Messages
    is_chat: bool  # whether the file holds messages, not text
    answer: Any


@dataclass(frozen=True)
class Layout:
    prompt: str | None
    answer: str | None
    template: str
    fields: frozenset[str]  # the names in the template's braces that are columns
    system_prompt: str | None
    system_column: str | None  # the column that `system_prompt` stands for
    answer_doubt: str | None  # why no answer column was picked; an error only if a reward wants one

    def conversation(self, row: Row) -> Conversation:
        value = lookup(row, self.prompt) if self.prompt else ""
        answer = as_answer(lookup(row, self.answer)) if self.answer else None
        chat = _as_messages(value)
        messages = chat or [{"role": "user", "content": self._text(value)}]
        if chat and chat[-1]["role"] == "assistant" and plain_name(self.prompt or "") in TRANSCRIPTS:
            reply = messages.pop()["content"]  # a finished dialogue: its last turn is what to learn
            answer = answer if self.answer else as_answer(reply)
        turn = next((message for message in reversed(messages) if message["role"] == "user"), None)
        if turn is None:
            roles = excerpt([message["role"] for message in messages])
            raise BadData(f"the prompt has no message with the role 'user'; its roles are {roles}.")
        if self.prompt and not turn["content"].strip():
            raise BadData("the prompt's user turn is empty. Fill it in, or delete the row.")
        if self.template != "{prompt}":
            turn["content"] = self._fill(turn["content"], row)
        system = as_answer(lookup(row, self.system_column)) if self.system_column else self.system_prompt
        if system and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": as_text(system)})
        _check_text(messages)
        return Conversation(messages, chat is not None, answer)

    def _text(self, value: Any) -> str:
        if isinstance(value, list | dict) and value:
            raise BadData(f"a prompt is text or a list of messages; {self.prompt} holds {excerpt(value)}.")
        if self.prompt and not as_answer(value):
            raise BadData(f"this row has no prompt in {self.prompt!r}. Fill it in, or delete the row.")
        if isinstance(value, bytes) and value.decode(errors="replace").encode() != value:
            raise BadData(
                f"{self.prompt} holds bytes that are not UTF-8 text. Images and sound are not supported."
            )
        return as_text(value)

    def _fill(self, prompt: str, row: Row) -> str:
        def replace(match: re.Match[str]) -> str:
            command, name = match.groups("")
            if name == "prompt":
                return command + prompt
            if command or name not in self.fields:
                return match[0]
            if (value := lookup(row, name)) is ABSENT:
                raise BadData(f"this row has no {name!r}, which data.prompt_template names.")
            return "" if value != value else as_text(value)  # NaN is pandas' empty cell

        return _FIELD.sub(replace, self.template)


def _template_names(template: str) -> list[str]:
    return [name for command, name in _FIELD.findall(template) if name == "prompt" or not command]


def known_columns(data: DataConfig) -> set[str]:
    """The names that tell a header from a title."""
    own = (data.prompt_column, data.answer_column, *_template_names(data.prompt_template))
    usual = chain(*PROMPT_NAMES, *ANSWER_NAMES, ("response", "responses"))
    return {plain_name(name) for name in chain(own, usual)} - {"auto"}


def find_layout(rows: Sequence[Row], data: DataConfig, needs_prompt: bool = True) -> Layout:
    """Works from a file's first rows."""
    names = _template_names(data.prompt_template)
    fields = frozenset(name for name in names if any(lookup(row, name) is not ABSENT for row in rows))
    columns = listing(column_names(rows))
    prompt = None
    if "prompt" in names:
        prompt = find_column(rows, data.prompt_column, PROMPT_NAMES, "data.prompt_column", _asks_the_same)
        if prompt is None and needs_prompt:
            cause = (
                f"no column looks like a prompt. Set data.prompt_column to one of {columns}. Or word the "
                "task in data.prompt_template, which fills in a column that is named in braces."
            )
            raise BadData(cause, code="column-missing", key="data.prompt_column")
    elif not fields and needs_prompt:
        cause = (
            "data.prompt_template names neither {prompt} nor a column, so every prompt would be the same. "
            f"The columns are {columns}."
        )
        raise BadData(cause, code="template-constant", key="data.prompt_template")
    answer, doubt = None, None
    try:
        answer = find_column(rows, data.answer_column, ANSWER_NAMES, "data.answer_column", _says_the_same)
    except BadData as problem:
        if problem.code != "column-ambiguous":
            raise
        doubt = problem.cause
    named = re.fullmatch(r"\{([\w .-]+)\}", data.system_prompt or "")
    system = named[1] if named else None
    return Layout(prompt, answer, data.prompt_template, fields, data.system_prompt, system, doubt)


def _says_the_same(one: Any, other: Any) -> bool:
    return as_text(as_answer(one)).split() == as_text(as_answer(other)).split()


def _asks_the_same(one: Any, other: Any) -> bool:
    """Messages often repeat the text of another column, with an instruction around it."""
    with suppress(BadData):
        if (messages := _as_messages(one)) and isinstance(other, str):
            return any(turn["role"] == "user" and other.strip() in turn["content"] for turn in messages)
    return _says_the_same(one, other)


def template_findings(layout: Layout, file: str, columns: Sequence[str]) -> list[Finding]:
    findings = []
    if (
        layout.system_column
        and lookup(dict.fromkeys(columns), layout.system_column.partition(".")[0]) is ABSENT
    ):
        message = (
            f"{layout.system_prompt} gives no system turn: {file} has only the columns {listing(columns)}."
        )
        findings.append(warning("template-unknown-column", message, "data.system_prompt"))
    for name in dict.fromkeys(_template_names(layout.template)):
        is_maths = len(name) < 3 or re.search(rf"[\^_}}]\{{{re.escape(name)}\}}", layout.template)
        if name in layout.fields and layout.answer and plain_name(name) == plain_name(layout.answer):
            if plain_name(name) != "target":  # as in Countdown, where it is part of the question
                message = f"data.prompt_template shows the model the answer, through {{{name}}}."
                findings.append(warning("template-shows-answer", message, "data.prompt_template"))
        elif name != "prompt" and name not in layout.fields and not is_maths:
            message = f"{{{name}}} stays as it is in prompts: {file} has only the columns {listing(columns)}."
            findings.append(warning("template-unknown-column", message, "data.prompt_template"))
    return findings


def _as_messages(value: Any) -> Messages | None:
    if isinstance(value, str):
        if not re.match(r"""\[\s*\{\s*["'](role|content|from)["']""", value):
            return None
        try:
            value = json.loads(value)  # messages that went through a CSV
        except (ValueError, RecursionError):
            raise BadData(f"the prompt looks like messages but is not JSON: {excerpt(value)}.") from None
    return [_message(item) for item in value] if isinstance(value, list) and value else None


def _message(item: Any) -> dict[str, Any]:
    # Parquet fills in a null wherever one message has a field that another lacks.
    pairs = item.items() if isinstance(item, dict) else ()
    message = {plain_name(str(name)): value for name, value in pairs if value is not None}
    role = message.pop("role", None) or message.pop("from", None)
    content = message.pop("content", message.pop("value", "" if "tool_calls" in message else None))
    if not isinstance(role, str) or content is None or isinstance(content, dict):
        raise BadData(f'a message needs a "role" and a "content"; got {excerpt(item)}.')
    parts = content if isinstance(content, list) else []
    if not all(map(_is_text, parts)) or any(map(message.get, _ATTACHMENTS)):
        raise BadData("a message holds more than text. Images and sound are not supported.")
    if isinstance(content, list):
        content = "".join(part["text"] for part in content)
    role = role.strip().lower()
    return {"role": _SPEAKERS.get(role, role), "content": as_text(content), **message}


def _is_text(part: Any) -> bool:
    return (
        isinstance(part, dict) and isinstance(part.get("text"), str) and not any(map(part.get, _ATTACHMENTS))
    )


def _check_text(messages: Messages) -> None:
    if sum(len(message["content"]) for message in messages) > MAX_PROMPT_CHARACTERS:
        raise BadData(f"the prompt is longer than the limit of {MAX_PROMPT_CHARACTERS:,} characters.")
    for message in messages:
        if not message["content"].isascii() and (half := re.search("[\ud800-\udfff]", message["content"])):
            raise BadData(f"the prompt has half of a character, {half[0]!a}. Was an emoji cut in two?")
