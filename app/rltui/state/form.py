"""Which rows the editor's form has."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from rltui_engine.config.schema import SECTIONS, SETTINGS, Config

GENERAL = "general"  # the heading of settings that are in no section


def section_of(key: str) -> str:
    return key.rpartition(".")[0] or GENERAL


def keys_in(section: str) -> list[str]:
    return [key for key in SETTINGS if section_of(key) == section]


def describe_section(section: str) -> str:
    if section == GENERAL:
        return "The description and the seed."
    return type(getattr(Config(), section)).__doc__ or ""


@dataclass
class Form:
    search: str = ""
    opened: set[str] = field(default_factory=set)  # sections that show every setting
    pinned: set[str] = field(default_factory=set)

    def rows(self, notable: Collection[str] = ()) -> list[str]:
        """Headings and keys. A once notable setting stays, so that no row goes from under the cursor."""
        self.pinned.update(notable)
        rows = []
        for section in (*SECTIONS, GENERAL):
            keys = [key for key in keys_in(section) if self._shows(key)]
            if keys or not self.search:
                rows += [section, *keys]
        return rows

    def _shows(self, key: str) -> bool:
        setting = SETTINGS[key]
        if self.search:
            haystack = f"{key} {setting.help} {' '.join(setting.choices)}".lower()
            return all(word in haystack for word in self.search.lower().split())
        return setting.common or key in self.pinned or section_of(key) in self.opened

    def best_match(self) -> str | None:
        """The setting that the search most likely means: a match in the name beats one in the help."""
        keys, words = [key for key in SETTINGS if self._shows(key)], self.search.lower().split()
        return min(
            keys,
            key=lambda key: (not all(word in key for word in words), not SETTINGS[key].common),
            default=None,
        )

    def hidden_in(self, section: str) -> int:
        return 0 if self.search else sum(not self._shows(key) for key in keys_in(section))

    @property
    def shows_all(self) -> bool:
        return self.opened >= {*SECTIONS, GENERAL}

    def toggle(self, section: str) -> None:
        self.opened ^= {section}

    def toggle_all(self) -> None:
        self.opened = set() if self.shows_all else {*SECTIONS, GENERAL}
