"""Writes the manual's tables from the mappings: python -m rltui_engine.importers.manual PAGE."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rltui_engine.config.schema import SETTINGS
from rltui_engine.config.writing import format_value
from rltui_engine.importers import chatlearn
from rltui_engine.importers.tables import WORKERS, Dialect
from rltui_engine.importers.trl.rules import GRPO as TRL_GRPO
from rltui_engine.importers.verl.asynchronous import FULLY_ASYNC
from rltui_engine.importers.verl.generation import GENERATION
from rltui_engine.importers.verl.rules import PPO

MARKER = "<!-- The rest is generated: python -m rltui_engine.importers.manual THIS_FILE -->\n"

_OWN_ASYNC_RULES = tuple(rule for rule in FULLY_ASYNC.rules if rule not in PPO.rules)
# Heading, tables, and the start of keys that is shown as "…".
_SECTIONS = (
    ("verl", PPO, "actor_rollout_ref"),
    ("verl's main_generation", GENERATION, "actor_rollout_ref"),
    (
        "verl's fully_async_main, where it differs",
        replace(FULLY_ASYNC, rules=_OWN_ASYNC_RULES, features=()),
        "actor_rollout_ref",
    ),
    ("TRL", TRL_GRPO, ""),
    ("ChatLearn", chatlearn.GRPO, "models"),
)


def with_tables(page: str) -> str:
    lines = [line for section in _SECTIONS for line in _section(*section)]
    return page.partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


def _section(heading: str, dialect: Dialect, prefix: str) -> Iterator[str]:
    yield from ("", f"## Names and units: {heading}", "")
    rows = list(_rows(dialect, prefix))
    if any("`…" in row for row in rows):
        yield from (f"`…` stands for `{prefix}`.", "")
    yield from (
        f"| {dialect.title} (and its default) | rltui | Unit | Conversion |",
        "|---|---|---|---|",
        *rows,
    )
    if dialect.purpose == "train" and dialect.features:
        yield from ("", "Not supported, and warned about if switched on:", "")
        yield from (f"- {name}" for name in dict.fromkeys(feature.name for feature in dialect.features))


def _rows(dialect: Dialect, prefix: str) -> Iterator[str]:
    def shown(key: str) -> str:
        name = "…" + key.removeprefix(prefix) if prefix and key.startswith(prefix) else key
        default = f" ({format_value(dialect.defaults[key])})" if key in dialect.defaults else ""
        return f"`{name}`{default}"

    for rule in dialect.rules:
        newest = [spec.removeprefix(WORKERS + "|").partition("|")[0] for spec in rule.sources.split()]
        if keys := "<br>".join(shown(key) for key in newest if key != WORKERS):
            yield f"| {keys} | `{rule.setting}` | {SETTINGS[rule.setting].unit} | {rule.note} |"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
