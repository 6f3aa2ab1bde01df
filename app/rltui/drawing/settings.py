"""The rows of the editor's form, and the help for the one under the cursor."""

from __future__ import annotations

from rltui.drawing.glyphs import SEVERITY
from rltui.drawing.lines import Line, fit, joined, spread, width_of, wrap
from rltui.state.editing import Editing, choices_of, text_for
from rltui.state.form import Form
from rltui_engine.config.schema import SETTINGS
from rltui_engine.config.secrets import masked, masked_override
from rltui_engine.config.values import describe_type
from rltui_engine.config.writing import format_value
from rltui_engine.preflight.check import Report

VALUE_COLUMN = 25


def heading_row(section: str, form: Form, width: int) -> Line:
    hidden = form.hidden_in(section)
    more = f" ▸ {hidden} more" if hidden else " ▾" if section in form.opened and not form.search else ""
    return [(section, "accent bold"), (more, "dim")]


def setting_row(key: str, editing: Editing, report: Report, width: int, typing: bool) -> Line:
    setting, text = SETTINGS[key], masked_override(f"{key}={editing.text(key)}").partition("=")[2]
    changed = editing.draft.config.get(key) != editing.original.get(key)
    findings = [each for each in report.findings if key in each.keys]
    glyph, ink = SEVERITY[findings[0].severity] if findings else ("•", "accent") if changed else (" ", "")
    value_ink = "bad bold" if glyph == "✗" else "bold" if changed else ""
    value: Line = [(text, value_ink)] if text else [("unset", "dim")]
    if choices_of(setting):
        value = [("‹ ", "dim"), *value, (" ›", "dim")]
    if key in report.automatic and report.config:
        value.append((f" → {format_value(report.config.get(key))}", "teal"))
    room = width - VALUE_COLUMN
    was: Line = (
        [(f"was {text_for(key, masked(editing.original.get(key), key)) or 'unset'}", "dim")]
        if changed
        else []
    )
    if width_of(value) + width_of(was) >= room:
        was = []
    if setting.path and width_of(value) > room:  # a path's end says the most
        value = [("…" + text[len(text) - room + 1 :], value_ink)]
    name = fit([(f"{glyph} ", ink), (key.rpartition(".")[2], "")], VALUE_COLUMN)
    return name if typing else name + spread(value, was, room)


def setting_help(key: str, report: Report, width: int) -> list[Line]:
    """A setting's help, after what is wrong with its value."""
    lines: list[Line] = []
    for finding in [each for each in report.findings if key in each.keys][:1]:
        glyph, ink = SEVERITY[finding.severity]
        lines += wrap(finding.message, width, ink, lead=(f"{glyph} ", ink))
    return lines + wrap(SETTINGS[key].help, width)


def setting_facts(key: str) -> Line:
    setting = SETTINGS[key]
    kind = " ".join(choices_of(setting)) or describe_type(setting)
    if setting.choices and setting.names_code:
        kind += ", or Enter for file.py:function"
    default = text_for(key, setting.default)
    parts = (
        f"a list, each {kind}" if setting.is_list else kind,
        setting.unit,
        default and f"default {default}",
    )
    return joined([(part, "dim")] for part in parts)
