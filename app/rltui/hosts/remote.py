"""A machine at the other end of SSH, where `rltui serve` answers."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from rltui.hosts import wire
from rltui.hosts.base import LinkLost, LoginNeeded
from rltui.hosts.connection import Connection
from rltui.hosts.remembered import launch_ticket
from rltui.hosts.sending import Sender
from rltui_engine.findings import error, note, refuse
from rltui_engine.records import from_json, to_json

if TYPE_CHECKING:
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import Purpose
    from rltui_engine.launch.lifecycle import Launch
    from rltui_engine.machine.hardware import Hardware
    from rltui_engine.preflight.facts import Facts
    from rltui_engine.runs.summary import RunSummary

RETRY_PAUSES = (0.5, 2.0, 4.0)

T = TypeVar("T")


class RemoteHost:
    def __init__(self, name: str, remote_command: str | None = None) -> None:
        self.name = name
        self._connection = Connection(name, remote_command)
        self._sender = Sender(self._connection)
        self._call = self._connection.call

    def hardware(self, gpus: str | None = None) -> Hardware:
        from rltui_engine.machine.hardware import Hardware

        return self._parse(Hardware, self._call("hardware", gpus=gpus))

    def doctor(self) -> dict[str, Any]:
        return self._call("doctor")

    def facts(self, draft: Draft, purpose: Purpose = "train", gpus: str | None = None) -> Facts:
        from rltui_engine.preflight.facts import Facts

        unused = ("data.train", "checkpoint.dir") if purpose == "generate" else ()
        cargo = self._sender.send({key: value for key, value in draft.values.items() if key not in unused})
        self._begin_check()
        fields = self._call("facts", draft=to_json(draft), cargo=cargo, purpose=purpose, gpus=gpus)
        facts = self._parse(Facts, fields)
        asked = draft.config.flat()  # the host saw its own paths in place of these
        return dataclasses.replace(facts, basis={key: asked[key] for key in facts.basis if key in asked})

    def launch(self, draft: Draft, name: str | None = None, gpus: str | None = None) -> Launch:
        cargo = self._sender.send(draft.values)
        return self._start("launch", draft=to_json(draft), cargo=cargo, name=name, gpus=gpus)

    def resume(self, run: str, overrides: Sequence[str] = (), gpus: str | None = None) -> Launch:
        plain, values = _split_off_paths(overrides)
        cargo = self._sender.send(values)
        return self._start("resume", run=run, overrides=plain, values=values, cargo=cargo, gpus=gpus)

    def runs(self) -> list[RunSummary]:
        from rltui_engine.runs.summary import RunSummary

        return [self._parse(RunSummary, fields) for fields in self._call("runs")]

    def find(self, run: str) -> str:
        return self._call("find", run=run)

    def is_live(self, run: str) -> bool:
        self._connection.raise_unseen_loss()
        return self._call("is_live", run=run)

    def read(self, run: str, path: str, offset: int = 0, limit: int = 1 << 22) -> bytes:
        self._connection.raise_unseen_loss()
        return wire.unpack_bytes(self._call("read", run=run, path=path, offset=offset, limit=limit))

    def files(self, run: str, folder: str) -> dict[str, int]:
        return self._call("files", run=run, folder=folder)

    def stop(self, run: str, now: bool = False) -> None:
        self._call("stop", run=run, now=now)

    def remove(self, run: str) -> None:
        self._call("remove", run=run)

    def export(self, run: str, output: str, step: int | None = None, adapter: bool = False) -> str:
        home = os.path.expanduser("~")
        return self._call("export", run=run, output=output, home=home, step=step, adapter=adapter)

    def on_progress(self, show: Callable[[str], None] | None) -> None:
        self._connection.show_progress = show

    def log_in(self) -> None:
        self._connection.log_in()

    def close(self) -> None:
        self._connection.close()

    def _begin_check(self) -> None:
        self._connection.connect()
        self._connection.report(f"checking the config on {self.name}")

    def _start(self, call: str, **arguments: Any) -> Launch:
        """The host starts one run for one id, however often it is asked."""
        from rltui_engine.launch.lifecycle import Launch

        self._begin_check()
        with launch_ticket(self.name, [call, arguments]) as ticket:
            fields = self._insist(call, arguments | {"launch_id": ticket.launch_id})
        launch = self._parse(Launch, fields)
        if not ticket.is_retry:
            return launch
        message = f"This is the launch that was cut off earlier; {self.name} started it only once."
        return dataclasses.replace(launch, findings=[*launch.findings, note("launch-retried", message)])

    def _insist(self, call: str, arguments: dict[str, Any]) -> Any:
        closings = self._connection.closings
        for pause in (0.0, *RETRY_PAUSES):
            time.sleep(pause)
            try:
                return self._call(call, **arguments)
            except KeyboardInterrupt:
                self._connection.abandon()
                raise
            except LinkLost as loss:
                if isinstance(loss, LoginNeeded) or self._connection.closings != closings:
                    break
        message = (
            f"The connection to {self.name} was lost during the launch, so the run may have started. "
            "Try the same again: that can't start a second run."
        )
        raise LinkLost(error("launch-unanswered", message))

    def _parse(self, kind: type[T], fields: Any) -> T:
        try:
            return from_json(fields, kind)
        except (LookupError, TypeError, ValueError) as problem:
            message = (
                f"rltui {wire.rltui_version()} can't read the answer of rltui {self._connection.version} on "
                f"{self.name} ({problem!r}). Install the same version on both."
            )
            raise refuse("protocol-differs", message) from None


def _split_off_paths(overrides: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Overrides that name paths are read here, where their relative paths start; the host reads the rest."""
    from rltui_engine.config.loading import Draft
    from rltui_engine.config.schema import SETTINGS

    plain: list[str] = []
    paths: dict[str, Any] = {}
    for override in overrides:
        values = Draft().with_overrides([override]).values
        if any(SETTINGS[key].path for key in values):
            paths |= values
        else:
            plain.append(override)
    return plain, paths
