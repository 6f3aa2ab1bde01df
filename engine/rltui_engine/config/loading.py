"""Reads a config in layers (defaults, `extends`, the file, overrides) and collects every mistake."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from rltui_engine.config import yaml_nodes
from rltui_engine.config.merging import merge
from rltui_engine.config.paths import anchor_paths
from rltui_engine.config.presets import preset_files
from rltui_engine.config.schema import RIVALS, SECTIONS, SETTINGS, Config
from rltui_engine.config.unknown_keys import explain_unknown
from rltui_engine.config.values import BadValue, parse_node, parse_text
from rltui_engine.encoding import Unreadable
from rltui_engine.findings import Finding, error

MAX_EXTENDS = 20


@dataclass
class Draft:
    """A config as the user asked for it: `auto`s unresolved, with what was wrong and where.

    A bad value leaves the earlier layer's in place, so the rest can still be checked.
    """

    source: str = ""  # the preset's name or the file, as typed
    values: dict[str, Any] = field(default_factory=dict)  # only the settings that some layer gave
    origins: dict[str, str] = field(default_factory=dict)  # "FILE, line N", for values from a file
    findings: list[Finding] = field(default_factory=list)
    readable: bool = True  # false when a whole file could not be read, so further checks would mislead

    @cached_property
    def config(self) -> Config:
        return Config().replace(self.values)

    def with_overrides(self, overrides: Iterable[str]) -> Draft:
        """A new draft with `KEY=VALUE` overrides on top; their paths start at the working folder."""
        layer = _Layer(self, Path.cwd())
        for override in overrides:
            layer.add_override(override)
        return layer.merged()

    def with_values(self, values: Mapping[str, Any]) -> Draft:
        """A new draft with already parsed values on top."""
        layer = _Layer(self, Path.cwd())
        for key, value in values.items():
            layer.store(key, value, None)
        return layer.merged()


def find_config(source: str, folder: Path | None = None) -> Path | None:
    """The file that `source` means: a file comes before a preset."""
    path = (folder or Path.cwd()) / os.path.expanduser(source)
    return path if os.path.exists(path) and not os.path.isdir(path) else preset_files().get(source)


def load_config(source: str, overrides: Sequence[str] = ()) -> Draft:
    """Never raises on bad input: see the draft's `findings`."""
    return _load_source(source, Path.cwd(), Draft(source), (), None).with_overrides(overrides)


def load_text(text: str, name: str, folder: Path | None = None) -> Draft:
    """As `load_config`, for YAML that is not in a file here. Messages call it `name`."""
    return _load_yaml(text, name, folder or Path.cwd(), Draft(name), ())


def _load_source(source: str, folder: Path, base: Draft, chain: tuple[Path, ...], at: str | None) -> Draft:
    path = find_config(source, folder)
    if path is None:
        nearest = difflib.get_close_matches(source, preset_files(), n=1)
        advice = f"Did you mean {nearest[0]}?" if nearest else "`rltui presets` lists the presets."
        return _unreadable(base, "config-not-found", f"No file or preset is called {source}. {advice}", at)
    path = Path(os.path.abspath(path))
    if path.resolve() in chain:
        loop = " → ".join(each.name for each in (*chain, path))
        return _unreadable(base, "extends-loop", f"extends goes round in a loop: {loop}. Remove one.", at)
    if len(chain) >= MAX_EXTENDS:
        return _unreadable(base, "extends-loop", f"extends goes through more than {MAX_EXTENDS} files.", at)
    return _load_yaml(path, source, path.parent, base, (*chain, path.resolve()))


def _load_yaml(content: Path | str, name: str, folder: Path, base: Draft, chain: tuple[Path, ...]) -> Draft:
    try:
        root = yaml_nodes.compose(yaml_nodes.read_text(content) if isinstance(content, Path) else content)
        if root is None:
            return base
        if not isinstance(root, yaml.MappingNode):
            raise Unreadable("it must hold settings, such as `extends: quickstart`", 1)
        pairs = _flatten(root)
    except Unreadable as problem:
        return _unreadable(base, "config-unreadable", f"Can't use {problem.explain(name)}", None)
    for key, node, line in pairs:
        if key == "extends" and node.tag != yaml_nodes.NULL_TAG:
            at = f"{name}, line {line}"
            if not isinstance(node, yaml.ScalarNode):
                return _unreadable(base, "bad-value", "extends names one preset or file.", at)
            base = _load_source(node.value, folder, base, chain, at)
            break
    layer = _Layer(base, folder)
    layer.add_file(name, pairs)
    return layer.merged()


def _flatten(mapping: yaml.MappingNode, prefix: str = "") -> list[tuple[str, yaml.Node, int]]:
    pairs: list[tuple[str, yaml.Node, int]] = []
    for key_node, node in yaml_nodes.entries(mapping):
        line = yaml_nodes.line_of(key_node)
        if not isinstance(key_node, yaml.ScalarNode):
            raise Unreadable("a key must be a name", line)
        key = prefix + key_node.value
        if key not in SETTINGS and key != "extends" and isinstance(node, yaml.MappingNode):
            pairs += _flatten(node, key + ".")
        elif not (key in SECTIONS and node.tag == yaml_nodes.NULL_TAG):
            pairs.append((key, node, line))
    return pairs


def _unreadable(base: Draft, code: str, message: str, at: str | None) -> Draft:
    finding = error(code, f"{message} ({at})", "extends") if at else error(code, message)
    return Draft(base.source, base.values, base.origins, [*base.findings, finding], readable=False)


class _Layer:
    """One file or one list of overrides, laid over a draft."""

    def __init__(self, base: Draft, folder: Path) -> None:
        self.base = base
        self.folder = folder
        self.values: dict[str, Any] = {}
        self.origins = dict(base.origins)
        self.findings = list(base.findings)

    def merged(self) -> Draft:
        values = merge(self.base.values, self.values)
        return Draft(self.base.source, values, self.origins, self.findings, self.base.readable)

    def add_file(self, name: str, pairs: list[tuple[str, yaml.Node, int]]) -> None:
        lines: dict[str, int] = {}
        for key, node, line in pairs:
            if key in lines:
                message = f"{key} is given twice in {name}, on line {lines[key]} and line {line}. Keep one."
                self.findings.append(error("duplicate-key", message, key))
            elif key != "extends":
                self._add(key, node, f"{name}, line {line}")
            lines.setdefault(key, line)
        if RIVALS.keys() <= {key for key, node, _ in pairs if node.tag != yaml_nodes.NULL_TAG}:
            message = (
                f"{name} gives both train.steps and train.epochs (line {lines['train.epochs']}). Keep one."
            )
            self.findings.append(error("steps-and-epochs", message, *RIVALS))

    def add_override(self, override: str) -> None:
        key, equals, text = override.partition("=")
        if not equals:
            message = f"{override!r} is not an override. Write KEY=VALUE, with no space around the =."
            self.findings.append(error("bad-override", message, override))
        else:
            self._add(key.strip().lstrip("+"), text, None)

    def store(self, key: str, value: Any, origin: str | None) -> None:
        self.values[key] = value
        self.origins.pop(key, None)
        if origin:
            self.origins[key] = origin
        if key in RIVALS and value is not None:
            self.values[RIVALS[key]] = None
        # A later layer's good value mends an earlier layer's bad one.
        self.findings = [f for f in self.findings if (f.code, f.keys) != ("bad-value", (key,))]

    def _add(self, key: str, raw: yaml.Node | str, origin: str | None) -> None:
        where = f" ({origin})" if origin else ""
        parent, _, entry = key.rpartition(".")
        try:
            if key in SETTINGS:
                setting = SETTINGS[key]
                value = parse_text(setting, raw) if isinstance(raw, str) else parse_node(setting, raw)
                self.store(key, anchor_paths(setting, value, self.folder), origin)
            elif parent in SETTINGS and SETTINGS[parent].kind == "mapping":
                mapping = self.values.get(parent, self.base.values.get(parent, {}))
                self.store(parent, mapping | {entry: _entry_value(raw)}, origin)
            else:
                self.findings.append(error("unknown-key", explain_unknown(key) + where, key))
                if origin:
                    self.origins[key] = origin
        except (BadValue, Unreadable) as problem:
            self.findings.append(error("bad-value", f"{key} {problem}.{where}", key))


def _entry_value(raw: yaml.Node | str) -> Any:
    """One entry of a mapping setting, as in `reward.args.limit=3`."""
    if not isinstance(raw, str):
        return yaml_nodes.untyped(raw)
    if re.fullmatch(r"""\[.*\]|\{.*\}|".*"|'.*'|null""", raw):
        with contextlib.suppress(Unreadable):
            if node := yaml_nodes.compose(raw):
                return yaml_nodes.untyped(node)
    return yaml_nodes.plain_scalar(raw)
