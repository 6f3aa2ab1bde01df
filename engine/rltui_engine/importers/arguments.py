"""Command-line arguments: Hydra's `key=value` (verl, ChatLearn) and `--flag value` (TRL)."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from rltui_engine.config.yaml_nodes import MAX_DEPTH, plain_scalar
from rltui_engine.importers.shell.unknowns import PLACEHOLDER
from rltui_engine.importers.source import Source, read_yaml

OVERRIDE = re.compile(r"(\+{0,2}|~)([\w.@/-]+)=(.*)", re.DOTALL)

_HYDRA_FLAGS = {
    "--config-path": "folder",
    "-cp": "folder",
    "--config-dir": "folder",
    "-cd": "folder",
    "--config-name": "name",
    "-cn": "name",
    "--config-file": "file",
}
_TOKEN = re.compile(
    r"""\s*+('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[][{},]|(?:\$\{[^}]*+\}|[^][{},])++)""", re.DOTALL
)
_VERL_OWN_CONFIG = re.compile(
    r"((?:one_step_off_|fully_async_)?ppo_(?:megatron_)?trainer|generation)(?:\.yaml)?"
)
_FLAG = re.compile(r"(?:--(?=\w)|(?=\w+=))([\w.-]+)(=?)(.*)", re.DOTALL)
_KEY = re.compile(r"""\s*+["']?([\w.-]++)["']?\s*+:""")


def parse_value(text: str) -> Any:
    """Reads a value with Hydra's lists, mappings and quotes, or JSON. What doesn't parse stays text."""
    text = text.strip()
    if text[:1] in ("[", "{", "'", '"'):
        try:
            value, end = _parse_from(text, 0, 0)
            return value if end == len(text) else text
        except ValueError:
            return text
    return None if text in ("null", "Null", "NULL", "None", "") else plain_scalar(text)


def _parse_from(text: str, position: int, depth: int) -> tuple[Any, int]:
    token = _TOKEN.match(text, position)
    if not token or token[1] in "]}," or depth > MAX_DEPTH:
        raise ValueError
    word, position = token[1], token.end()
    if word[0] in "'\"":
        return re.sub(r"""\\(["'\\])""", r"\1", word[1:-1]), position
    if word not in ("[", "{"):
        return None if word.strip() == "null" else plain_scalar(word.strip()), position
    items: dict[Any, Any] = {}
    while not (token := _TOKEN.match(text, position)) or token[1] != ("]" if word == "[" else "}"):
        key = _KEY.match(text, position) if word == "{" else None
        if word == "{" and not key:
            raise ValueError
        value, position = _parse_from(text, key.end() if key else position, depth + 1)
        items[key[1] if key else len(items)] = value
        if (comma := _TOKEN.match(text, position)) and comma[1] == ",":
            position = comma.end()
    return list(items.values()) if word == "[" else items, token.end()


def add_overrides(source: Source, words: Sequence[str]) -> None:
    """Adds Hydra's arguments to the source, on top of the config file that its flags name."""
    flags: dict[str, str] = {}
    overrides = []
    remaining = iter(words)
    for word in remaining:
        flag, equals, text = word.partition("=")
        if flag in _HYDRA_FLAGS:
            flags[_HYDRA_FLAGS[flag]] = text if equals else next(remaining, "")
        elif word:
            overrides.append(word)
    if name := flags.get("file") or flags.get("name"):
        file = os.path.join(
            flags.get("folder", ""), name if name.endswith((".yaml", ".yml")) else name + ".yaml"
        )
        if stock := _VERL_OWN_CONFIG.fullmatch(name):
            source.add("--config-name", stock[1])
        else:
            _add_named_file(source, file)
    for word in overrides:
        if match := OVERRIDE.fullmatch(word + "=" if re.fullmatch(r"~[\w.]+", word) else word):
            source.add(
                match[2], source.why_unknown(word) or (None if match[1] == "~" else parse_value(match[3]))
            )
        else:
            _add_stray(source, word, "It is not of the form key=value.")


def add_flags(source: Source, words: Sequence[str]) -> None:
    """Adds flags with no value, one or several to the source, on top of the file that --config names."""
    flags: dict[str, list[str]] = {}
    current: list[str] | None = None
    for word in words:
        match = _FLAG.fullmatch(word)
        if match and (word.startswith("--") or current != []):  # key=value, unless a flag awaits its value
            current = flags[match[1].replace("-", "_")] = [match[3]] if match[2] or match[3] else []
        elif current is None or (current and PLACEHOLDER.fullmatch(word)):
            _add_stray(source, word, "It follows no --flag.")
        elif word:
            current.append(word)
    for file in flags.pop("config", [])[:1]:
        _add_named_file(source, file)
    for key, texts in flags.items():
        value = [parse_value(text) for text in texts] if len(texts) > 1 else parse_value(*texts or ["true"])
        if key.startswith("no_") and key != "no_cuda" and not texts:
            key, value = key[3:], False
        source.add(key, source.why_unknown("".join(texts)) or value)


def _add_named_file(source: Source, name: str) -> None:
    undecided = source.why_unknown(name)
    path = None if undecided else source.locate(name)
    if path and os.path.isfile(path):
        source.add("", read_yaml(path))
    else:
        why = undecided.why if undecided else f"There is no file {path or name}."
        source.strays["--config"] = f"The settings in the file that it names are missing. {why}"


def _add_stray(source: Source, word: str, why: str) -> None:
    name = PLACEHOLDER.sub("…", word)[:80]
    if undecided := source.why_unknown(word):
        name = f"argument {len(source.strays) + 1}" + ("" if name == "…" else f" ({name})")
        why = f"It could set any key. {undecided.why}"
    source.strays[name] = why
