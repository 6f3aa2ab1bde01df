"""What is known about one setting: type, range, unit and help."""

from __future__ import annotations

import copy
import dataclasses
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Auto = Literal["auto"]
AUTO: Auto = "auto"

Kind = Literal["bool", "int", "float", "text", "choice", "mapping"]
# "file": always a path. "model": a folder or a hub id. "source": a file, glob or URL.
# "code": file.py:function, or a built-in. "reward": that, or model:NAME.
# "template": a .jinja file or the template itself.
PathKind = Literal["file", "model", "source", "code", "reward", "template"]


@dataclass(frozen=True)
class Setting:
    key: str
    default: Any
    help: str
    kind: Kind
    choices: tuple[str, ...] = ()
    is_list: bool = False
    length: int | None = None  # of a list that has only one
    words: tuple[str, ...] = ()  # what it takes beside values of its kind, such as auto
    allows_auto: bool = False  # an auto that the plan replaces with a value
    optional: bool = False
    unit: str = ""
    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None
    below: float | None = None
    spellings: Mapping[str, str] = field(default_factory=dict)
    path: PathKind | None = None
    common: bool = False
    # An item of the list may be a mapping of these. A bare item gives the first.
    members: Mapping[str, Setting] = field(default_factory=dict)

    @property
    def names_code(self) -> bool:
        return self.path in ("code", "reward")

    def main_of(self, item: Any) -> Any:
        """A bare item, or the member of a mapping that a bare item would give."""
        return item[next(iter(self.members))] if isinstance(item, dict) else item

    def with_main(self, item: Any, value: Any) -> Any:
        return item | {next(iter(self.members)): value} if isinstance(item, dict) else value


def setting(default: Any, help: str, **details: Any) -> Any:
    """Declare a dataclass field as a setting; `details` are further fields of `Setting`."""
    return field(default_factory=lambda: copy.copy(default), metadata={"help": help, **details})


def settings_of(section: type, prefix: str = "") -> dict[str, Setting]:
    """Every setting under a dataclass, by dotted key, in the order declared."""
    hints = typing.get_type_hints(section)
    defaults = section()
    found: dict[str, Setting] = {}
    for member in dataclasses.fields(section):
        key, hint = prefix + member.name, hints[member.name]
        if dataclasses.is_dataclass(value := getattr(defaults, member.name)):
            found |= settings_of(type(value), key + ".")
        else:
            found[key] = Setting(key, value, **member.metadata, **_shape(hint))
    return found


def _shape(hint: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        main, *others = arguments
        shape: dict[str, Any] = _shape(main) | {"optional": type(None) in others}
        literals = [Auto if isinstance(each, typing.TypeVar) else each for each in others]  # OrAuto
        shape["words"] = tuple(
            word for each in literals if typing.get_origin(each) is Literal for word in typing.get_args(each)
        )
        shape["allows_auto"] = any(isinstance(each, typing.TypeVar) for each in others)
        if "choices" in shape:
            shape["choices"] = (*shape["words"], *shape["choices"])
        return shape
    if origin is list:
        return _shape(arguments[0]) | {"is_list": True}
    if origin is dict:
        return {"kind": "mapping"}
    if origin is Literal:
        return {"kind": "choice", "choices": arguments}
    return {"kind": "text" if hint is str else hint.__name__}
