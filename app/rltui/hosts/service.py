"""What `rltui serve` does for each call: JSON in, this machine's answer as JSON out."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rltui.hosts import wire
from rltui.hosts.cargo import Cargo
from rltui.hosts.local import LocalHost
from rltui.hosts.store import FileStore
from rltui.hosts.unpacking import path_here, unpack
from rltui_engine.findings import Finding, Refusal, has_errors, refuse
from rltui_engine.records import from_json, to_json

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Purpose
    from rltui_engine.launch.lifecycle import Launch

Json = dict[str, Any]


class Service:
    """Each public method is a call of the protocol."""

    def __init__(self) -> None:
        self._host = LocalHost()
        self.store = FileStore()

    def hardware(self, gpus: str | None) -> Json:
        return self._host.hardware(gpus).to_json()

    def doctor(self) -> Json:
        return self._host.doctor()

    def wanted(self, hashes: list[str]) -> dict[str, int]:
        return self.store.wanted(hashes)

    def put(self, content_hash: str, offset: int, content: str, is_last: bool) -> bool:
        return self.store.put(content_hash, offset, wire.unpack_bytes(content), is_last)

    def facts(self, draft: Json, cargo: Json, purpose: Purpose, gpus: str | None) -> Json:
        placed, findings = self._place(draft, cargo)
        facts = self._host.facts(placed, purpose, gpus)
        facts = dataclasses.replace(facts, findings=(*findings, *_not_explained(facts.findings, findings)))
        return self.store.with_own_paths(to_json(facts))

    def launch(self, draft: Json, cargo: Json, name: str | None, gpus: str | None, launch_id: str) -> Json:
        placed, findings = self._place(draft, cargo)
        if has_errors(findings):
            raise Refusal(*findings)
        launch = self._host.launch(placed, name, gpus, launch_id)
        self.store.tidy()
        return self._answer(launch, findings)

    def resume(
        self, run: str, overrides: list[str], values: Json, cargo: Json, gpus: str | None, launch_id: str
    ) -> Json:
        """`values` are those of the overrides that hold paths, as the user's machine read them."""
        from rltui_engine.config.writing import format_override

        placed, findings = unpack(Cargo.from_json(cargo), values, self.store)
        if has_errors(findings):
            raise Refusal(*findings)
        overrides = [*overrides, *(format_override(key, value) for key, value in (values | placed).items())]
        launch = self._host.resume(run, overrides, gpus, launch_id)
        return self._answer(launch, findings)

    def abandon(self) -> None:
        """Ends a launch that is still checking, as Ctrl-C would if it were typed here."""
        os._exit(0)

    def runs(self) -> list[Json]:
        return self.store.with_own_paths([to_json(summary) for summary in self._host.runs()])

    def find(self, run: str) -> str:
        return self._host.find(run)

    def is_live(self, run: str) -> bool:
        return self._host.is_live(run)

    def read(self, run: str, path: str, offset: int, limit: int) -> str:
        return wire.pack_bytes(self._host.read(run, path, offset, limit))

    def files(self, run: str, folder: str) -> dict[str, int]:
        return self._host.files(run, folder)

    def stop(self, run: str, now: bool) -> None:
        self._host.stop(run, now)

    def remove(self, run: str) -> None:
        self._host.remove(run)
        self.store.tidy()

    def export(self, run: str, output: str, home: str, step: int | None, adapter: bool) -> str:
        return self._host.export(run, path_here(output, home, is_output=True), step, adapter)

    def _answer(self, launch: Launch, more: list[Finding]) -> Json:
        launch = dataclasses.replace(launch, findings=[*launch.findings, *more])
        return self.store.with_own_paths(to_json(launch))

    def _place(self, fields: Json, cargo_fields: Json) -> tuple[Draft, list[Finding]]:
        from rltui_engine.config.loading import Draft

        draft, cargo = from_json(fields, Draft), Cargo.from_json(cargo_fields)
        _check_known(draft.values, cargo.host)
        placed, findings = unpack(cargo, draft.values, self.store)
        return dataclasses.replace(draft, values=draft.values | placed), findings


def _check_known(values: Mapping[str, Any], host: str) -> None:
    from rltui_engine.config.schema import SETTINGS

    if unknown := [key for key in values if key not in SETTINGS]:
        message = (
            f"rltui {wire.rltui_version()} on {host} doesn't know {', '.join(unknown)}. Upgrade it there."
        )
        raise refuse("host-too-old", message, *unknown)


def _not_explained(found: tuple[Finding, ...], explained: list[Finding]) -> list[Finding]:
    """A path that is missing here fails the probes too, which know less about why."""
    keys = {key for finding in explained if finding.severity == "error" for key in finding.keys}
    return [finding for finding in found if finding.severity != "error" or keys.isdisjoint(finding.keys)]
