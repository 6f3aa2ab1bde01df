"""The editor's model: what was typed over a draft, with undo."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rltui.state.saving import parent_for
from rltui.text import shell_word
from rltui_engine.config.loading import Draft, find_config, load_config, load_text
from rltui_engine.config.schema import SETTINGS, Config, Purpose
from rltui_engine.config.secrets import masked
from rltui_engine.config.setting import AUTO, Setting
from rltui_engine.config.writing import differences, format_override, format_value, to_yaml


@dataclass(frozen=True)
class _Version:
    base: Draft
    typed: Mapping[str, str] = field(default_factory=dict)  # in the order given: the later one wins
    faulty_yaml: str | None = None  # kept, so that a mistake in $EDITOR loses nothing

    @cached_property
    def draft(self) -> Draft:
        return self.base.with_overrides(f"{key}={text}" for key, text in self.typed.items())


def choices_of(setting: Setting) -> tuple[str, ...]:
    """The values that a selector steps through; none for a setting that is typed."""
    if setting.kind == "bool":
        return (AUTO, "true", "false") if setting.allows_auto else ("false", "true")
    return () if setting.is_list else setting.choices


def text_for(key: str, value: Any) -> str:
    """A value as it stands in its field."""
    if value is None or value == [] or value == {}:
        return ""
    if isinstance(value, list) and len(value) == 1:
        bare = format_value(value[0])
        if Draft().with_overrides([f"{key}={bare}"]).values.get(key) == value:
            return bare
    return format_value(value)


class Editing:
    def __init__(self, draft: Draft, original: Config | None = None) -> None:
        """Edits a draft, marking changes against `original`: by default, its preset or file."""
        self.source = draft.source
        self._read_source()
        self.original = original or (self._source or draft).config
        self._now = _Version(draft)
        self._earlier: list[_Version] = []
        self._undone: list[_Version] = []
        self._typing: str | None = None
        self._kept = draft.config

    def _read_source(self) -> None:
        self._source = load_config(self.source) if self.source and find_config(self.source) else None

    @property
    def draft(self) -> Draft:
        return self._now.draft

    @property
    def changes(self) -> dict[str, Any]:
        return differences(self.draft.config, self.original)

    @property
    def has_unsaved_changes(self) -> bool:
        return self.draft.config != self._kept or self._now.faulty_yaml is not None

    def mark_kept(self) -> None:
        """Notes that the settings are now in a preset or a run."""
        self._kept = self.draft.config

    def text(self, key: str) -> str:
        """A field's text. A value that can't be read stays as it was typed, so that it can be mended."""
        if key in self._now.typed and any(key in each.keys for each in self.draft.findings):
            return self._now.typed[key]
        return text_for(key, self.draft.config.get(key))

    def type(self, key: str, text: str) -> None:
        """Sets a field's text. Keystrokes in one field are one step for undo, until `end_typing`."""
        if self._typing == key:
            self._now = self._with({key: text})
        else:
            self._advance(self._with({key: text}))
            self._typing = key

    def end_typing(self) -> None:
        self._typing = None

    def cancel_typing(self) -> None:
        if self._typing is not None:
            self._now, self._typing = self._earlier.pop(), None

    def step_choice(self, key: str, by: int) -> None:
        if choices := choices_of(SETTINGS[key]):
            index = self._choice_index(key)
            self._advance(self._with({key: choices[(index + by) % len(choices)]}))

    def choose_by_letter(self, key: str, letter: str) -> None:
        """Goes to the next choice that starts with the letter."""
        choices = choices_of(SETTINGS[key])
        index = self._choice_index(key) + 1
        if found := [each for each in choices[index:] + choices[:index] if each.startswith(letter.lower())]:
            self.apply([f"{key}={found[0]}"])

    def _choice_index(self, key: str) -> int:
        """The user's own function comes before the first choice."""
        choices, value = choices_of(SETTINGS[key]), format_value(self.draft.config.get(key))
        return choices.index(value) if value in choices else -1

    def reset(self, key: str) -> None:
        length = ("train.steps", "train.epochs")
        keys = (
            sorted(length, key=lambda each: self.original.get(each) is not None) if key in length else [key]
        )
        self.apply(format_override(each, self.original.get(each)) for each in keys)

    def apply(self, overrides: Iterable[str]) -> None:
        self._advance(self._with({key: text for key, _, text in (each.partition("=") for each in overrides)}))

    def undo(self) -> bool:
        return self._travel(self._earlier, self._undone)

    def redo(self) -> bool:
        return self._travel(self._undone, self._earlier)

    def _travel(self, towards: list[_Version], behind: list[_Version]) -> bool:
        self._typing = None
        if not towards:
            return False
        behind.append(self._now)
        self._now = towards.pop()
        return True

    def _with(self, texts: Mapping[str, str]) -> _Version:
        earlier = {key: text for key, text in self._now.typed.items() if key not in texts}
        return replace(self._now, typed={**earlier, **texts})

    def _advance(self, version: _Version) -> None:
        self._earlier.append(self._now)
        self._undone.clear()
        self._now, self._typing = version, None

    def command(self, host: str | None = None, purpose: Purpose = "train") -> list[str]:
        """The `rltui run` that does the same, as shell words."""
        # Any preset will do as a start for a run whose own is gone: the differences say the rest.
        source = self.source if self._source else "quickstart"
        start = self._source or load_config(source)
        changes = differences(self.draft.config, start.config)
        overrides = [format_override(key, value) for key, value in masked(changes).items()]
        words = ["rltui", "run", source, *(["--host", host] if host else []), *overrides]
        if purpose == "generate":
            words = ["rltui", "generate", source, "--output", "responses.jsonl", *overrides]
        return [shell_word(word) for word in words]

    @property
    def faulty_file(self) -> Path | None:
        """The source, if it has mistakes that no field can mend, such as an unknown key."""
        if self._source and any(each.code != "bad-value" for each in self._source.findings):
            return find_config(self.source)
        return None

    def reload_source(self) -> None:
        """Reads the faulty file again after it was edited. What was changed here stays on top."""
        changes = self.changes
        self._read_source()
        if self._source:
            self.original = self._source.config
            self._advance(_Version(self._source.with_values(changes)))

    def as_yaml(self) -> str:
        if self._now.faulty_yaml is not None:
            return self._now.faulty_yaml
        parent, inherited = parent_for(self.source)
        changes = differences(self.draft.config, inherited)
        rest = {key: value for key, value in inherited.flat().items() if key not in changes}
        hints = "".join(f"# {line}\n" for line in to_yaml(rest).splitlines())
        return (
            f"{to_yaml(changes, parent) if changes or parent else ''}\n# The other settings are:\n#\n{hints}"
        )

    def take_yaml(self, text: str) -> None:
        loaded = load_text(text, "the edited YAML")
        # Faulty YAML is shown again as it was left, so it doesn't hold what was typed since.
        typed = self._now.typed if self._now.faulty_yaml is not None else {}
        base = replace(loaded, source=self.source)
        if not loaded.readable:
            base = replace(self.draft, findings=loaded.findings, readable=False)
        self._advance(_Version(base, typed, text if loaded.findings else None))

    def saved_as(self, name: str) -> None:
        self.source = name
        self._read_source()
        assert self._source is not None
        self.original = self._source.config
        self._advance(_Version(self._source))
        self.mark_kept()
