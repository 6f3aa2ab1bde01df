"""Parses a value by its setting's declared type, so that `no` and `007` stay text in a text setting."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import Any

import yaml

from rltui_engine.config import yaml_nodes
from rltui_engine.config.setting import Setting
from rltui_engine.encoding import Unreadable

LARGEST_INTEGER = 2**63 - 1
TOKENS_IN_K = 1024

BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NUMBER = re.compile(r"[-+]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_UNSET = ("", "null", "~")


class BadValue(ValueError):
    """Its text completes the sentence that starts with the setting's key."""


def parse_node(setting: Setting, node: yaml.Node) -> Any:
    """A value from a YAML file."""
    if node.tag == yaml_nodes.NULL_TAG:
        return _unset(setting)
    if setting.kind == "mapping":
        if not isinstance(node, yaml.MappingNode):
            raise BadValue("must be a mapping, such as {name: value}")
        return yaml_nodes.untyped(node)
    if not setting.is_list:
        return _parse_scalar(setting, _text_of(setting, node))
    if setting.members and not isinstance(node, yaml.ScalarNode):
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [_parse_item(setting, item) for item in items]
    if isinstance(node, yaml.SequenceNode):
        return _parse_list(setting, [_text_of(setting, item) for item in node.value])
    return _parse_items(setting, _text_of(setting, node))


def parse_text(setting: Setting, text: str) -> Any:
    """A value as typed after `KEY=` or in the editor."""
    stripped = text.strip()
    is_free_text = setting.kind == "text" and not setting.is_list and not setting.optional
    if stripped in _UNSET and not is_free_text and not (setting.kind == "text" and text.isspace()):
        return _unset(setting)
    is_bracketed = setting.is_list and stripped[:1] == "[" and stripped[-1] == "]"
    if setting.kind == "mapping" or is_bracketed or (setting.members and re.match(r"\[?\s*\{", stripped)):
        return _parse_collection(setting, stripped)
    return _parse_items(setting, text) if setting.is_list else _parse_scalar(setting, text)


def describe_type(setting: Setting) -> str:
    """What one value may be, such as "a whole number of at least 1, or auto"."""
    if setting.kind == "choice":
        return "one of " + ", ".join(setting.choices) + (", or file.py:function" if setting.path else "")
    noun = {"bool": "true or false", "int": "a whole number", "float": "a number", "mapping": "a mapping"}
    limits = {"at least": setting.minimum, "above": setting.above}
    limits |= {"at most": setting.maximum, "below": setting.below}
    bounds = [f"{words} {bound:g}" for words, bound in limits.items() if bound is not None]
    text = noun.get(setting.kind, "text") + (", " + " and ".join(bounds) if bounds else "")
    mapping = [f"a mapping of {', '.join(setting.members)}"] if setting.members else []
    return ", or ".join([text, *setting.words, *mapping])


def _unset(setting: Setting) -> Any:
    if setting.optional:
        return None
    if setting.is_list:
        return _parse_list(setting, [])
    if setting.kind == "mapping":
        return {}
    if setting.default == "":
        return ""
    raise BadValue(f"needs a value: {describe_type(setting)}")


def _text_of(setting: Setting, node: yaml.Node) -> str:
    if isinstance(node, yaml.ScalarNode):
        return str(node.value)
    if setting.kind == "text" and isinstance(node, yaml.MappingNode) and node.flow_style:
        # YAML reads an unquoted {prompt} as a mapping; the source text is what was meant.
        return str(node.start_mark.buffer)[node.start_mark.pointer : node.end_mark.pointer]
    shape = "a list" if isinstance(node, yaml.SequenceNode) else "a mapping"
    hint = " (put it in quotes if it is text)" if setting.kind == "text" else ""
    raise BadValue(f"must be {describe_type(setting)}; got {shape}{hint}")


def _parse_collection(setting: Setting, text: str) -> Any:
    try:
        node = yaml_nodes.compose(text)
    except Unreadable as problem:
        # Globs and URLs hold characters that YAML keeps for itself.
        if setting.path and not re.search(r"""["'{]""" if setting.members else r"""["']""", text):
            return _parse_list(setting, [item.strip() for item in text[1:-1].split(",")])
        raise BadValue(f"can't be read: {problem}") from None
    return parse_node(setting, node) if node else _unset(setting)


def _parse_item(setting: Setting, node: yaml.Node) -> Any:
    """An item of a list that may hold mappings. It keeps the form that it was written in."""
    if not isinstance(node, yaml.MappingNode):
        return _parse_scalar(setting, _text_of(setting, node))
    item = {}
    for key, value in yaml_nodes.entries(node):
        if (name := str(key.value)) not in setting.members:
            known = ", ".join(setting.members)
            raise BadValue(f"has an entry with {name[:80]!r}, which is not one of {known}")
        if name in item:
            raise BadValue(f"has an entry that gives {name} twice")
        try:
            if value.tag != yaml_nodes.NULL_TAG:
                item[name] = parse_node(setting.members[name], value)
        except BadValue as problem:
            raise BadValue(f"has an entry whose {name} {problem}") from None
    if (main := next(iter(setting.members))) not in item:
        raise BadValue(f"has an entry with no {main}")
    return item


def _parse_items(setting: Setting, text: str) -> list[Any]:
    """One value stands for a list. Commas separate values wherever they can't be part of one."""
    splits = setting.kind != "text" or setting.names_code or setting.key == "model.lora_targets"
    return _parse_list(setting, [item.strip() for item in text.split(",")] if splits else [text])


def _parse_list(setting: Setting, items: list[str]) -> list[Any]:
    if setting.length not in (None, len(items)):
        raise BadValue(f"takes {setting.length} values, such as {setting.default}; got {len(items)}")
    return [_parse_scalar(setting, item) for item in items]


def _parse_scalar(setting: Setting, text: str) -> Any:
    if setting.kind == "text" or (setting.names_code and (":" in text or text.endswith(".py"))):
        if "\0" in text or re.search("[\ud800-\udfff]", text):
            raise BadValue("holds a character that is not text")
        if not text and (setting.is_list or setting.path):
            raise BadValue("has an empty value")
        return text
    word = text.strip().lower()
    if word in setting.words:
        return word
    if setting.kind == "choice":
        word = setting.spellings.get(word, word.replace("-", "_"))
        value: Any = word if word in setting.choices else None
    elif setting.kind == "bool":
        value = BOOLEANS.get(word)
    else:
        value = _parse_number(setting, word)
    if value is None:
        raise BadValue(f"must be {describe_type(setting)}; got {text[:80]!r}")
    return value


def _parse_number(setting: Setting, word: str) -> float | None:
    digits = word.removesuffix("k") if setting.unit == "tokens" else word
    if len(word) > 100 or not _NUMBER.fullmatch(digits):
        return None
    exact = Decimal(word) if digits == word else Decimal(digits) * TOKENS_IN_K
    if setting.kind == "int" and (abs(exact) > LARGEST_INTEGER or exact != int(exact)):
        return None
    number = int(exact) if setting.kind == "int" else float(exact)
    in_range = (
        math.isfinite(number)
        and (setting.minimum is None or number >= setting.minimum)
        and (setting.above is None or number > setting.above)
        and (setting.maximum is None or number <= setting.maximum)
        and (setting.below is None or number < setting.below)
    )
    return number if in_range else None
