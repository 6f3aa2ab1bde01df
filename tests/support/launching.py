"""Fixtures for tests that make run folders or launch drivers."""

import functools
import socket
from types import SimpleNamespace

import pytest

from rltui_engine.findings import has_errors
from rltui_engine.launch import driver_process, record
from rltui_engine.launch.lifecycle import request_stop
from rltui_engine.preflight.check import Report
from rltui_engine.runs.folder import all_runs
from tests.support.runs import SCRIPTED_DRIVER, wait_until

VERSIONS_READ_ONCE = functools.cache(record.library_versions)


@pytest.fixture
def own_home(home, monkeypatch):
    monkeypatch.setattr(record, "library_versions", VERSIONS_READ_ONCE)
    yield
    for folder in all_runs():
        if folder.is_live() and (driver := folder.driver()) and driver.host == socket.gethostname():
            request_stop(folder, now=True)
            wait_until(lambda folder=folder: not folder.is_live())


@pytest.fixture
def scripted(monkeypatch):
    """Launches skip the model and the data, and start the scripted driver. An auto is `workers`."""
    seen = SimpleNamespace(workers=2)

    def check(draft, hardware, **options):
        automatic = {"cluster.workers": seen.workers} if draft.config.cluster.workers == "auto" else {}
        return Report(
            draft.findings, config=None if has_errors(draft.findings) else draft.config.replace(automatic)
        )

    monkeypatch.setattr("rltui_engine.preflight.check.check", check)
    monkeypatch.setattr("rltui_engine.machine.hardware.detect_hardware", lambda gpus=None: None)
    monkeypatch.setattr(driver_process, "DRIVER_COMMAND", SCRIPTED_DRIVER)
    return seen
