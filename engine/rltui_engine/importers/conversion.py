"""Applies a trainer's tables to a source, so that each key is mapped, ignored or unsupported."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rltui_engine.config.paths import anchor_paths
from rltui_engine.config.schema import SETTINGS, Purpose
from rltui_engine.config.values import BadValue, parse_node
from rltui_engine.config.writing import format_value, nest
from rltui_engine.importers.references import References
from rltui_engine.importers.source import Source, as_tree
from rltui_engine.importers.tables import WORKERS, Dialect, Feature, Rule, SameAs, matches
from rltui_engine.importers.value import Unconvertible, Undecided, Value

MAX_SUGGESTIONS = 50


@dataclass
class Conversion:
    """Our settings for a source, each of whose keys is in one of `mapped`, `ignored` and `unsupported`."""

    title: str
    purpose: Purpose
    values: dict[str, Any] = field(default_factory=dict)  # our settings, by dotted key
    mapped: dict[str, list[str]] = field(default_factory=dict)  # the settings that each key went into
    ignored: dict[str, str] = field(default_factory=dict)
    unsupported: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what was assumed
    unknown: set[str] = field(default_factory=set)  # those of `unsupported` that are in no table

    def to_json(self) -> dict[str, Any]:
        parts = ("mapped", "ignored", "unsupported", "notes")
        return {"config": nest(self.values)} | {name: getattr(self, name) for name in parts}


def _comparable(value: Any) -> Any:
    """A form of a value in which `0.` equals 0, and "false" equals `False` and 0."""
    if not isinstance(value, str):
        return value
    try:
        return float(value)
    except ValueError:
        return {"true": True, "false": False}.get(value.lower(), value.lower())


def convert(dialect: Dialect, source: Source, workers: int | None = None) -> Conversion:
    return _Converter(dialect, source, workers).run()


class _Converter:
    def __init__(self, dialect: Dialect, source: Source, workers: int | None) -> None:
        self.dialect = dialect
        self.source = source
        self.given = source.values | {WORKERS: workers}
        present = {key: value for key, value in self.given.items() if value is not None}
        self.references = References(self.given | dict(dialect.defaults) | present)
        self.result = Conversion(dialect.title, dialect.purpose, notes=list(source.notes))
        self.used: dict[str, list[str]] = {}
        self.objections: dict[str, str] = {}  # against a key's own value
        self.blocked: dict[str, str] = {}  # by another key's value

    def run(self) -> Conversion:
        for rule in self.dialect.rules:
            self._apply(rule)
        result = self.result
        for key in self.source.values:
            if key in self.used and key not in self.objections:
                result.mapped[key] = self.used[key]
            else:
                is_harmless, why = self._verdict(key)
                (result.ignored if is_harmless else result.unsupported)[key] = why
        result.unsupported |= {key: why for key, why in self.source.strays.items() if key not in self.given}
        result.unknown |= self.source.strays.keys()
        if former := [f"{key} {was}" for key, was in self.dialect.former.items() if key not in self.given]:
            result.notes.append(
                f"What the config leaves out has the default of the newest {self.dialect.title}. "
                f"If it was written for an older one, set these: {'; '.join(former)}."
            )
        return result

    def _value(self, spec: str) -> Value:
        names = spec.split("|")
        if names[0].endswith(".*"):
            return self._section([name[:-1] for name in names])
        default = self.dialect.defaults.get(names[0])
        given = [name for name in names if self.given.get(name) is not None]
        # A whole config holds the old name and the new one; the one that was changed counts.
        key = next((name for name in given if self.given[name] != default), (given or names)[0])
        return Value((key,), bool(given), lambda: self.references.resolve(key), self.source.locate)

    def _section(self, prefixes: list[str]) -> Value:
        names = {key: key[len(each) :] for each in prefixes for key in self.given if key.startswith(each)}

        def load() -> Any:
            entries = {name: self.references.resolve(key) for key, name in names.items()}
            undecided = [value for value in entries.values() if isinstance(value, Undecided)]
            return undecided[0] if undecided else as_tree(entries) or None

        return Value(tuple(names), bool(names), load)

    def _apply(self, rule: Rule) -> None:
        own = [self._value(spec) for spec in rule.sources.split()]
        values = own + [self._value(spec) for spec in rule.context.split()]
        try:
            converted = rule.convert(*values)
            if converted is not None:
                keys = tuple(key for value in own if value.was_read for key in value.keys)
                self.result.values[rule.setting] = self._checked(rule.setting, converted, keys)
        except Unconvertible as problem:
            self._fail(rule, problem)
            return
        for value in values:
            self.result.notes += [note for note in value.notes if note not in self.result.notes]
            if value.objection:
                self.objections |= dict.fromkeys(value.keys, value.objection)
            elif value.was_read and converted is not None and any(value is each for each in own):
                for key in value.keys:
                    self.used.setdefault(key, []).append(rule.setting)

    def _checked(self, key: str, value: Any, sources: tuple[str, ...]) -> Any:
        setting, folder = SETTINGS[key], self.source.folder
        try:
            if not (setting.kind == "mapping" and isinstance(value, dict)):
                value = parse_node(setting, yaml.representer.SafeRepresenter().represent_data(value))
        except BadValue as problem:
            raise Unconvertible(sources, f"{key} {problem}.") from None
        if not isinstance(folder, Undecided):
            return anchor_paths(setting, value, folder)
        anchored = anchor_paths(setting, value, Path("/one/folder"))
        if anchored != anchor_paths(setting, value, Path("/another")):
            raise Unconvertible(sources, f"It is relative to a folder that isn't known. {folder.why}")
        return anchored

    def _fail(self, rule: Rule, problem: Unconvertible) -> None:
        default = format_value(SETTINGS[rule.setting].default)
        state = "unset" if default in ("null", "[]", "{}") else f"left at {default}"
        outcome = f"{rule.setting} is {state}."
        culprits = [key for key in problem.keys if key in self.source.values]
        for key in culprits:
            self.objections.setdefault(key, f"{problem.why} For now, {outcome}")
        cause = f"It can't be converted without {' and '.join(problem.keys)}, so {outcome}"
        self.blocked |= dict.fromkeys(rule.keys, cause if culprits else f"{problem.why} For now, {outcome}")

    def _verdict(self, key: str) -> tuple[bool, str]:
        """Whether leaving out a key that no rule used is harmless, and why or why not."""
        if why := self.objections.get(key):
            return False, why
        for section in self.dialect.dormant:
            if matches(key, section.keys) and self._differs(section.switch, section.active, for_certain=True):
                return True, section.why
        if (why := self.blocked.get(key)) and self.given[key] is not None:
            return False, why
        if rule := next((rule for rule in self.dialect.rules if matches(key, " ".join(rule.keys))), None):
            return True, "It is empty." if self.given[key] in (None, {}, []) else rule.idle
        for feature in self.dialect.features:
            if verdict := self._feature_verdict(key, feature):
                return verdict
        why = self.dialect.why_ignored(key)
        return (True, why) if why else (False, self._unknown(key))

    def _feature_verdict(self, key: str, feature: Feature) -> tuple[bool, str] | None:
        is_switch = matches(key, " ".join(feature.switches))
        if not is_switch and not matches(key, feature.details):
            return None
        is_on = any(
            self._differs(name, (None, [], {}, *harmless), for_certain=False)
            for patterns, harmless in feature.switches.items()
            for name in ([key] if is_switch else patterns.split())
            if name in self.given and matches(name, patterns)
        )
        if feature.switches and not is_on:
            return True, "It is switched off, or set to what rltui does anyway."
        value = self.references.resolve(key) if is_switch else None
        return False, value.why if isinstance(value, Undecided) else feature.why

    def _differs(self, key: str, options: tuple[Any, ...], for_certain: bool) -> bool:
        value = self.references.resolve(key)
        if isinstance(value, Undecided):
            return not for_certain
        known = [self.references.resolve(each.key) if isinstance(each, SameAs) else each for each in options]
        return _comparable(value) not in map(_comparable, known)

    def _unknown(self, key: str) -> str:
        self.result.unknown.add(key)
        known = [name for rule in self.dialect.rules for name in rule.keys]
        is_affordable = len(self.result.unsupported) < MAX_SUGGESTIONS
        nearest = difflib.get_close_matches(key[:200], known, n=1, cutoff=0.93) if is_affordable else []
        advice = f" Did you mean {nearest[0]}?" if nearest else ""
        return f"rltui doesn't know this {self.dialect.title} key.{advice}"
