"""Renders chat templates as transformers does, with jinja2 alone."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rltui_engine.findings import refuse


class _GenerationBlocks(Extension):
    """{% generation %} marks the assistant's turns for supervised training. Here it changes nothing."""

    tags = {"generation"}  # noqa: RUF012  # jinja2 declares it so

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationBlocks, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        try:
            self._template = environment.from_string(source)
        except TemplateSyntaxError as problem:
            message = f"Line {problem.lineno} of the chat template is not valid Jinja: {problem.message}"
            raise refuse("chat-template-invalid", message, "model.chat_template") from None
        self._variables = {
            **environment.globals,
            "raise_exception": _raise_exception,
            # One date for the whole run, or a prompt's length could change after it was measured.
            "strftime_now": datetime.now().strftime,
            "tools": None,
            "documents": None,
            "add_generation_prompt": True,
            **variables,
        }

    def render(self, messages: list[dict[str, Any]], tools: Sequence[dict[str, Any]] = ()) -> str:
        """The text up to where the model goes on: a new assistant turn, or one that `messages` begins."""
        if len(messages) > 1 and messages[-1]["role"] == "assistant":
            return self.render(messages[:-1], tools) + messages[-1]["content"]
        # Template.render would merge the globals anew for every row, which takes longer than most templates.
        given = {"messages": messages, "tools": list(tools)} if tools else {"messages": messages}
        context = self._template.new_context(self._variables | given, shared=True)
        return "".join(self._template.root_render_func(context))
