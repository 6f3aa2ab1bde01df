"""Reward, health, devices, throughput and the newest samples, at a glance."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.containers import Horizontal

from rltui.drawing import devices, health, timelines
from rltui.drawing.glyphs import SEVERITY, workers_words
from rltui.drawing.lines import Line, centred, joined
from rltui.drawing.samples import group_preview, verdict
from rltui.screens.tabs.tab import RunTab
from rltui.state.metrics import REWARD, TEACHER_KL, series_of, value_at
from rltui.text import format_bytes, format_duration, plural
from rltui.widgets.chart import Chart, metric_picture
from rltui.widgets.panel import FocusPanel, Picture
from rltui_engine.runs.state import Device

_WAITING = "After the first step."
_STARTING = {
    "starting": "Starting Ray and the workers, and reading the data…",
    "loading": "Loading the model; the first time, that includes its download…",
    "eval": "Evaluating the model before training…",
}


class Overview(RunTab):
    TITLE = "Overview"
    HAS_CHART = True

    def body(self) -> ComposeResult:
        with Horizontal():
            yield Chart(self._reward, "reward", self.view, lambda: (self.steps_seen(), self._no_reward()))
            yield FocusPanel(self._health, "health", "box wide-only", self.steps_seen)
        with Horizontal(id="middle"):
            yield FocusPanel(self._devices, "devices")
            yield FocusPanel(self._throughput, "throughput", "box wide-only", self.steps_seen)
        yield FocusPanel(self._figures, "figures", "box narrow-only", self.steps_seen)
        yield FocusPanel(self._latest, "latest", "box tall-only", self._latest_inputs)

    def on_resize(self) -> None:
        self.call_after_refresh(self.redraw)

    def redraw(self) -> None:
        wide, tall = self.screen.has_class("-wide"), self.screen.has_class("-tall")
        wanted = devices.rows_wanted(self._ranked(), self.query_one("#devices").size.width)
        height = 2 + max(6 if wide else 1, min(wanted, 8 if tall else 4))
        middle = self.query_one("#middle")
        if middle.styles.height is None or middle.styles.height.value != height:
            middle.styles.height = height
        self.query_one("#figures").set_class(bool(self.run.state.alerts), "-alerts")
        self.query_one("#figures").set_class(any(each.role for each in self._ranked()), "-split")
        super().redraw()

    def _ranked(self) -> list[Device]:
        return [device for _, device in sorted(self.run.state.devices.items())]

    def _no_reward(self) -> str:
        state = self.run.state
        if not self.run.loaded:
            return "" if self.run.problem else "Reading the run…"
        if state.step:
            return "" if self.run.problem else "No reward was recorded."
        if state.finished:
            return "The run ended before its first step."
        return _STARTING.get(state.phase.name if state.phase else "starting", "The first step is under way…")

    def _reward(self, width: int, height: int) -> Picture:
        state = self.run.state
        only_distils = TEACHER_KL in state.metrics and not any(series_of(state, REWARD).values)
        name = TEACHER_KL if only_distils else REWARD
        return metric_picture(state, name, self.view, width, height, self._no_reward())

    def _alert_count(self) -> Line:
        alerts = self.run.state.alerts
        if alerts:
            only_notes = all(each.finding.severity == "note" for each in alerts)
            glyph, ink = SEVERITY["note" if only_notes else "warning"]
            return [(f"{glyph} {plural(len(alerts), 'alert')}", ink), (" · a shows all", "dim")]
        return [("✓ no alerts", "dim")] if self.run.state.step else []

    def _health(self, width: int, height: int) -> Picture:
        state = self.run.state
        rows = health.health_rows(state, self.view.cursor, width)
        alerts = health.alert_rows(state.alerts, width)
        if 2 * len(rows) - (not alerts) + len(alerts) <= height:
            rows = [line for row in rows for line in (row, [])][:-1]
        lines = [*rows[: max(1, height - 3)], [], *alerts] if alerts else rows
        return Picture(lines or centred(_WAITING, width, height), [("Health", "bold")], self._alert_count())

    def _devices(self, width: int, height: int) -> Picture:
        ranked, planned = self._ranked(), self.run.details.planned_bytes
        if not ranked:
            waiting = "Waiting for the workers…" if self.run.is_live else "No worker reported."
            return Picture(centred(waiting if self.run.loaded else "", width, height), [("Memory", "bold")])
        lines = devices.draw_devices(ranked, planned, width, height)
        lines += devices.memory_history(ranked, width, height - len(lines))
        name = ranked[0].name.removeprefix("NVIDIA ")
        samplers = sum(each.role == "sampler" for each in ranked)
        about = [f"{len(ranked)} × {name}", workers_words(len(ranked), samplers) if samplers else ""]
        title = joined([[("Memory", "bold"), (" GiB", "dim")], *([(text, "dim")] for text in about)])
        peaks = filter(None, map(planned, dict.fromkeys(each.role for each in ranked)))
        sizes = " and ".join(map(format_bytes, peaks))
        plan: Line = [("┃", "warn"), (" planned ", "dim"), (sizes, "")] if sizes else []
        return Picture(lines, title, joined([plan, devices.host_figures(ranked)]))

    def _pace(self, title: str) -> Line:
        seconds = value_at(self.run.state, "time/step", self.view.cursor)
        pace = [] if seconds is None else [(format_duration(seconds), ""), (" a step", "dim")]
        return joined([[(title, "bold")], pace])

    def _throughput(self, width: int, height: int) -> Picture:
        state = self.run.state
        rows = health.throughput_rows(state, self.view.cursor, width) if state.step else []
        return Picture(rows or centred(_WAITING, width, height), self._pace("Throughput"))

    def _figures(self, width: int, height: int) -> Picture:
        state = self.run.state
        rows = health.figure_rows(state, self.view.cursor, width) if state.step else []
        if state.alerts:
            rows = rows[: max(2, height - 2)] + health.alert_rows(state.alerts, width)
        verdict = timelines.verdict(state, self.view.cursor)
        title = joined([self._pace("Throughput" if verdict else "Throughput and health"), verdict])
        return Picture(rows or centred(_WAITING, width, height), title, self._alert_count())

    def _latest_inputs(self) -> tuple[object, ...]:
        return self.run.latest, self.run.state.eval_time, len(self.run.state.checkpoints)

    def _latest(self, width: int, height: int) -> Picture:
        step, group = self.run.latest
        note = health.milestones(self.run.state)
        if group is None:
            why = _WAITING if step < 0 else "This step's samples are no longer on disk."
            return Picture(centred(why, width, height), [("Latest group", "bold")], note)
        title = joined([[("Latest group", "bold")], [(f"step {step:,}", "dim")], [(verdict(group), "")]])
        return Picture(group_preview(group, width, height), title, note)
