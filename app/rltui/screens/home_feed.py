"""Keeps the home screen's data fresh. Each host has a thread of its own, so none waits for another."""

from __future__ import annotations

from functools import partial

from rltui.hosts.base import LOCAL, Host, address_of
from rltui.screens.page import Page
from rltui.state.catalogue import Fit, planned_fit, rough_fit
from rltui.state.listing import Listing
from rltui_engine.config.catalogue import Preset, list_presets
from rltui_engine.findings import Refusal
from rltui_engine.machine.hardware import Hardware
from rltui_engine.runs.listing import list_runs
from rltui_engine.runs.summary import RunSummary

POLL_SECONDS = 2.0
RUNS_PER_POLL = 1000  # a host with more is asked that much less often
FIRST_RUNS = 60  # fill the screen while the others are read


class HomeFeed:
    def __init__(self, page: Page) -> None:
        self._page = page
        self.listing = Listing.remembered()
        self.presets: list[Preset] = []
        self.fits: dict[str, Fit] = {}
        self.hardware: Hardware | None = None
        self._asking: set[str] = set()
        self._polls = 0
        self.is_partial = False  # whether only the first runs of this machine are listed yet
        self._fitting: object = None  # stands for the newest round of fitting; older ones are dropped
        self._fitted_to = ""

    def refresh(self) -> None:
        self.presets = list_presets()
        self._fitting = None
        if self._fitted_to != self._page.app.target.name:
            self._fitted_to, self.hardware, self.fits = self._page.app.target.name, None, {}
        self._ask(self._hosts())
        self._page.redraw()

    def forget(self, host: str) -> None:
        self.listing.forget(host)
        self._page.redraw()

    def may_launch(self, preset: Preset) -> bool:
        verdict = self.fits.get(preset.name)
        return preset.purpose == "train" and not (verdict and verdict.severity == "error")

    def poll(self) -> None:
        self._polls += 1
        counts = {name: len(self.listing.by_host.get(name, ())) for name in self._hosts()}
        self._ask({name for name in counts if not self._polls % max(1, counts[name] // RUNS_PER_POLL)})

    def _hosts(self) -> set[str]:
        return {self._page.app.target.name, *self.listing.by_host}

    def _ask(self, names: set[str]) -> None:
        page = self._page
        if not page.is_active:
            return
        for name in names - self._asking:
            try:
                host = page.app.host(name)
            except Refusal as refusal:
                self.listing.failed(name, refusal)
                continue
            self._asking.add(name)
            if name == LOCAL and name not in self.listing.answered:
                first = partial(list_runs, FIRST_RUNS)
                page.in_background(first, partial(self._listed_first, host), partial(self._listed, host))
            else:
                page.in_background(host.runs, partial(self._listed, host), partial(self._listed, host))

    def _listed_first(self, host: Host, runs: list[RunSummary]) -> None:
        self._listed(host, runs, is_partial=len(runs) == FIRST_RUNS)
        if self.is_partial:
            self._ask({LOCAL})

    def _listed(self, host: Host, result: list[RunSummary] | Refusal, is_partial: bool = False) -> None:
        self._asking.discard(host.name)
        if host.name == LOCAL:
            self.is_partial = is_partial
        if isinstance(result, Refusal):
            self.listing.failed(host.name, result)
        else:
            self.listing.take(host.name, result)
            left_running = self._page.app.left_running
            for run in result:
                if (address := address_of(host, run.name)) in left_running:
                    left_running[address] = run.is_live
            if host is self._page.app.target and self._fitting is None:
                self._fitting = turn = object()
                self._page.in_background(host.hardware, partial(self._fit, turn), self._no_hardware)
        self._page.redraw()

    def _no_hardware(self, refusal: Refusal) -> None:
        self._fitting = None

    def _fit(self, turn: object, hardware: Hardware) -> None:
        if turn is self._fitting:
            self.hardware = hardware
            rough = {each.name: rough_fit(each, hardware) for each in self.presets}
            self.fits |= {name: verdict for name, verdict in rough.items() if verdict}
            self._plan_next(turn, hardware, [each for each in self.presets if not rough[each.name]])

    def _plan_next(self, turn: object, hardware: Hardware, presets: list[Preset]) -> None:
        def planned(verdict: Fit) -> None:
            if turn is self._fitting:
                self.fits[presets[0].name] = verdict
                self._plan_next(turn, hardware, presets[1:])

        self._page.redraw()
        if presets:
            self._page.in_background(
                partial(planned_fit, presets[0], hardware, self._fitted_to == LOCAL), planned
            )
