"""The home screen's rows, and what it says about the one under the cursor."""

from __future__ import annotations

from pathlib import PurePath

from rltui.drawing.bars import progress_bar, sparkline
from rltui.drawing.chart import Curve, draw_chart
from rltui.drawing.glyphs import SEVERITY, STATUS, phase_words, status_line
from rltui.drawing.lines import Line, fit, flow, wrap
from rltui.drawing.status import identity, resume_rows
from rltui.state.catalogue import Fit, made_for
from rltui.state.listing import Listed
from rltui.text import format_age, format_number, plural, whole_duration
from rltui_engine.config.catalogue import Preset
from rltui_engine.config.schema import Config
from rltui_engine.config.secrets import masked
from rltui_engine.config.writing import differences, format_value

_FIT = {**SEVERITY, "ok": ("✓", "good"), "error": ("✗", "dim")}


def preset_row(preset: Preset, verdict: Fit | None, name_width: int, width: int) -> Line:
    hardware = made_for(preset)
    needs = plural(hardware.gpu_count, "GPU") if hardware and hardware.gpus else "any"
    glyph, glyph_ink = _FIT[verdict.severity] if verdict else ("…", "faint")
    ink = "dim" if verdict and verdict.severity == "error" else ""
    return [
        *fit([(preset.name, ink)], min(name_width, width - 20) + 1),
        (f"{needs if hardware else 'yours':<7}", "dim"),
        *fit([(f"{glyph} {verdict.word}" if verdict else glyph, glyph_ink)], 12),
        (preset.description if width > 60 else "", "dim"),
    ]


def run_row(row: Listed, marked: bool, name_width: int, host_width: int, now: float, width: int) -> Line:
    run = row.run
    host = fit([(row.host, "dim")], host_width + 1) if host_width else []
    age = [(f"{format_age(now - run.updated).removesuffix(' ago'):>5}" if run.updated else "", "dim")]
    room = width - 32 - (host_width + 1 if host_width else 0) - 5
    spark = max(5, min(20, room - name_width - 3))
    return [
        *fit([("◆ " if marked else "", "warn"), (run.name, "bold" if marked else "")], room - spark - 1),
        (" ", ""),
        *fit(status_line(row.status), 12),
        *host,
        *fit(
            [(f"{run.step}", ""), (f"/{run.total_steps}" if run.total_steps else "", "dim")], 11, right=True
        ),
        ("  ", ""),
        *fit([(sparkline(run.rewards, spark), "faint" if row.is_offline else "spark")], spark),
        (f"{format_number(run.reward):>7}", ""),
        *age,
    ]


def about_preset(preset: Preset, verdict: Fit | None, width: int) -> list[Line]:
    config, hardware = preset.draft.config, made_for(preset)
    algorithm = config.algorithm.advantage if preset.purpose == "train" else ""
    lines = wrap(preset.description, width) if preset.description else []
    parts = identity(algorithm, config.model.name or "", config.data.train or config.data.eval)
    lines += flow(
        [*parts, *([[(f"made for {hardware.label}", "dim")]] if hardware and hardware.gpus else [])], width
    )
    if verdict:
        glyph, ink = _FIT[verdict.severity]
        lines += wrap(verdict.why, width, "dim", lead=(f"{glyph} ", ink))
    return lines


def about_run(row: Listed, problem: str, now: float, width: int, height: int) -> list[Line]:
    run = row.run
    lines = flow(identity(run.algorithm, run.model, run.data), width)
    progress: list[Line] = []
    if row.status == "running":
        progress.append([(phase_words(run.phase or "starting").short, "accent")])
        progress += [[(f"{whole_duration(run.seconds_left)} left", "")]] if run.seconds_left else []
    if run.eval_reward is not None:
        progress.append([("last eval ", "dim"), (format_number(run.eval_reward), "orange")])
    lines += flow([*progress, *([(each, "")] for each in run.overrides)], width)
    if height > 4:
        origin = f"launched {format_age(now - run.launched)}"
        if run.source:
            origin = f"{PurePath(run.source).name}, {origin}"
        bar = progress_bar(run.step, run.total_steps, width, STATUS.get(row.status, ("", "dim"))[1])
        lines += [bar, *wrap(origin, width, "dim")]
        description = [[], *wrap(run.description, width, "dim")]
        lines += description if len(lines) + len(description) <= height else []
    if row.is_offline:
        lines[:0] = wrap(problem or f"Asking {row.host}…", width, lead=("? ", "warn"))
    elif run.message:
        lines[:0] = wrap(run.message, width, lead=("✗ ", "bad"))
        lines[:0] = resume_rows(run.fix, width) if run.fix else []
    return lines


def reward_preview(row: Listed, width: int, height: int) -> list[Line]:
    rewards, last = row.run.rewards, row.run.step
    steps = [round((index + 1) * last / len(rewards)) for index in range(len(rewards))]
    return draw_chart(
        [Curve(steps, rewards, "accent")], (0, last), width, height, empty="No step is done yet."
    )


def preset_settings(preset: Preset, width: int, height: int) -> list[Line]:
    """What the preset sets."""
    values = masked(differences(preset.draft.config, Config()))
    values.pop("description", None)
    label_width = max(map(len, values), default=0) + 2
    rows: list[Line] = [
        [(f"{key:<{label_width}}", "dim"), (format_value(value), "")] for key, value in values.items()
    ]
    more: Line = [(f"and {len(rows) - height + 1} more; e shows all", "dim")]
    return rows if len(rows) <= height else [*rows[: height - 1], more]
