"""What travels between a viewer and `rltui serve`: one marked JSON object a line.

The host starts with {"protocol", "version", "program", "python"}. A request is {"id", "call", "arguments",
"host"}, where "host" is the name by which the user reaches it. The reply is {"id", "result"}, or
{"id", "findings", "fix", "host"} for a refusal; replies come in any order. An empty object is a heartbeat.
Whatever lacks the mark is a login banner or other noise.

A call is declared by a typed method, from which the functions here derive its JSON in both directions.
"""

from __future__ import annotations

import base64
import functools
import json
import zlib
from collections.abc import Mapping
from typing import Any, get_type_hints

import msgspec

from rltui.hosts.base import Method
from rltui_engine.records import from_json

PROTOCOL = 1  # raise it when a call, or the JSON of what a call takes or gives, changes its meaning
MARK = b"@rltui@"
HEARTBEAT_SECONDS = 2.0
_WIRE_NAMES = {"manifest": "cargo"}  # parameters that have another name in protocol 1

Message = dict[str, Any]


def encode(message: Message) -> bytes:
    return MARK + json.dumps(message, separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> Message | None:
    """The message on a line, or None for noise. A banner without a final newline may come before the mark."""
    _, mark, text = line.partition(MARK)
    try:
        message = json.loads(text) if mark else None
    except ValueError:
        return None
    return message if isinstance(message, dict) else None


def declared_calls(declaration: type) -> dict[str, Method]:
    return {name: method for name, method in vars(declaration).items() if not name.startswith("_")}


def dump_arguments(arguments: Mapping[str, Any]) -> Message:
    return {_WIRE_NAMES.get(name, name): dump(value) for name, value in arguments.items()}


def load_arguments(call: Method, fields: Message) -> dict[str, Any]:
    """A request's arguments as the call's types. Raises KeyError with one that it doesn't take."""
    types = _types(call)
    names = {_WIRE_NAMES.get(name, name): name for name in types}
    return {names[field]: _load(value, types[names[field]]) for field, value in fields.items()}


def load_result(call: Method, value: Any) -> Any:
    return _load(value, _types(call)["return"])


def dump(value: Any) -> Any:
    """An argument or a result as JSON values. Unlike `records.to_json`, it keeps a config's infinities."""
    if not isinstance(value, bytes):
        return msgspec.to_builtins(value, str_keys=True)
    # Parquet and gzip files don't shrink, and trying would cost more than sending them.
    sample = value[:16384]
    level = 1 if len(zlib.compress(sample, 1)) < 0.9 * len(sample) else 0
    return base64.b64encode(zlib.compress(value, level)).decode()


def _load(value: Any, kind: Any) -> Any:
    return zlib.decompress(base64.b64decode(value)) if kind is bytes else from_json(value, kind)


_types = functools.cache(get_type_hints)


def rltui_version() -> str:
    from importlib.metadata import version  # slow to import

    return version("rltui")
