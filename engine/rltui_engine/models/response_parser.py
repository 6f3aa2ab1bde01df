"""Reads tool calls by a tokenizer's own `response_template`, with transformers' parser.

The parser has a process to itself, because importing it would load torch into the check and the driver.
That process answers a line of JSON with a line of JSON, and ends with its input.
"""

from __future__ import annotations

import json
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from rltui_engine.findings import refuse
from rltui_engine.models.tool_formats import Schema, as_call, unreadable
from rltui_engine.samples import ToolCall

_PROGRAM = """
import json, sys
sys.modules["torch"] = None  # transformers then skips it, saving seconds
from transformers.utils.chat_parsing import parse_response

for line in sys.stdin:
    try:
        reply = {"message": parse_response(**json.loads(line))}
    except Exception as problem:
        reply = {"problem": str(problem).partition("\\n")[0]}
    print(json.dumps(reply), flush=True)
"""


class ResponseParser:
    name = "the tokenizer's response_template"

    def __init__(self, template: dict[str, Any]) -> None:
        self._template = template
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl+C is for its parent
        )
        weakref.finalize(self, self._process.communicate)

    def read(self, turn: str, before: str, tools: Sequence[Schema]) -> tuple[str, list[ToolCall]]:
        """As `ToolFormat.read`, but `turn` has its end token, which may be what closes a call."""
        reply = self._ask(
            {"text": turn, "response_template": self._template, "prefix": before, "tools": tools}
        )
        try:
            if "problem" in reply:
                raise ValueError(reply["problem"])
            calls = reply["message"].get("tool_calls") or []
            listed = calls if isinstance(calls, list) else [calls]
            return str(reply["message"].get("content") or ""), [as_call(call) for call in listed]
        except ValueError as problem:
            return turn, [unreadable(str(problem))]

    def _ask(self, arguments: dict[str, Any]) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        with self._lock:
            try:
                print(json.dumps(arguments, default=str), file=self._process.stdin, flush=True)
                return json.loads(self._process.stdout.readline())
            except (OSError, ValueError):
                message = (
                    "transformers' parser of tool calls has ended. Name a format in environment.tool_format."
                )
                raise refuse("tool-format-unknown", message, "environment.tool_format") from None
