"""The paths in a config, as one machine describes them to another."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

LIMIT_BYTES = 256 << 20  # for one source, with all the files that its glob matches
STORE_FOLDER = "sent"
# A parcel mirrors its files' full paths under a folder named by their hash, so cutting that folder
# from any text gives the user's own paths back.
PARCEL_NAME = re.compile(rf"/{STORE_FOLDER}/([0-9a-f]{{32}})(?=/)")

Fate = Literal["travels", "too-large", "model", "not-here", "output"]


@dataclass(frozen=True)
class Item:
    """One path in one setting."""

    key: str
    index: int | None  # in a list setting
    path: str
    fate: Fate
    tail: str = ""  # a reward's ":function"
    size: int = 0
    problem: str = ""  # why it is "not-here"
    files: dict[str, str] = field(default_factory=dict)  # those that travel: SHA-256 by path


@dataclass(frozen=True)
class Cargo:
    host: str  # as the user calls it
    home: str  # the user's home on the sending machine
    items: list[Item]

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Cargo:
        return cls(fields["host"], fields["home"], [Item(**item) for item in fields["items"]])


def file_hash(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
