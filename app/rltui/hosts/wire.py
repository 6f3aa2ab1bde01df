"""What travels between a viewer and `rltui serve`: one marked JSON object a line.

The host starts with {"protocol", "version", "program", "python"}. A request is {"id", "call", "arguments"},
and its reply {"id", "result"} or {"id", "findings", "fix"}; replies come in any order. An empty object is a
heartbeat. Whatever lacks the mark is a login banner or other noise.
"""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

PROTOCOL = 1  # raise it when a call, or the JSON of what a call takes or gives, changes its meaning
MARK = b"@rltui@"
HEARTBEAT_SECONDS = 2.0

Message = dict[str, Any]


def encode(message: Message) -> bytes:
    return MARK + json.dumps(message, separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> Message | None:
    """None for noise. The mark may come in mid-line, after a banner that has no final newline."""
    _, mark, text = line.partition(MARK)
    try:
        message = json.loads(text) if mark else None
    except ValueError:
        return None
    return message if isinstance(message, dict) else None


def pack_bytes(content: bytes) -> str:
    # Parquet and gzip files don't shrink, and trying would cost more than sending them.
    sample = content[:16384]
    level = 1 if len(zlib.compress(sample, 1)) < 0.9 * len(sample) else 0
    return base64.b64encode(zlib.compress(content, level)).decode()


def unpack_bytes(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def rltui_version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("rltui")
    except PackageNotFoundError:
        return "unknown"
