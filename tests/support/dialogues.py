"""Chat templates of each tool format, on the tiny models' tokenizer."""

from pathlib import Path

from rltui_engine.models.dialogue import Dialogue
from tests.support.data import byte_tokenizer

TEMPLATES = {file.stem: file.read_text() for file in (Path(__file__).parent / "templates").glob("*.jinja")}


def schema(name, **types):
    properties = {key: {"type": kind, "description": key} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}


TOOLS = [schema("add", a="integer", b="integer"), schema("echo", text="string")]


def dialogue_of(folder, template, tool_format="auto", tools=TOOLS, stop=()):
    """The tokenizer and the dialogue of a template's name or text."""
    tokenizer = byte_tokenizer(folder, TEMPLATES.get(template, template))
    return tokenizer, Dialogue(tokenizer, tools, tool_format, stop)
