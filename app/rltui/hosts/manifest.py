"""The upload manifest: tells a host which paths a config names, and which of their files were sent."""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct, field

LIMIT_BYTES = 256 << 20  # for one source, with all the files that its glob matches
STORE_FOLDER = "sent"
# A bundle is a folder, named by the hash of its files, that mirrors them at their full paths.
BUNDLE_NAME = re.compile(rf"/{STORE_FOLDER}/([0-9a-f]{{32}})(?=/)")

# What is done with a path. One that travels is uploaded, and an output is written on the host.
# The others must be on the host already, and the word says why they weren't sent.
Action = Literal["travels", "output", "too-large", "model", "not-here"]


class ManifestEntry(Struct, frozen=True):
    """One path in one setting."""

    key: str
    index: int | None  # in a list setting
    path: str
    action: Action = field(name="fate")  # its name in protocol 1
    tail: str = ""  # a reward's ":function"
    size: int = 0
    problem: str = ""  # why it is "not-here"
    files: dict[str, str] = field(default_factory=dict)  # those that travel: SHA-256 by path


class UploadManifest(Struct, frozen=True):
    host: str  # as the user calls it
    home: str  # the user's home on the sending machine
    items: list[ManifestEntry]
