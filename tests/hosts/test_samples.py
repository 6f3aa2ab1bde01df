"""A search of a run's samples, through a real sshd."""

import json
import shutil

import pytest

from rltui.cli.main import main
from rltui.hosts.remote import RemoteHost
from tests.support.samples import group, response, run_with, varied_run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_home")]


def test_the_host_searches_and_gives_what_a_search_here_gives(sshd, capsys, monkeypatch):
    def printed(*words):
        assert main(["samples", *words, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    def call(host, method, *arguments, original=RemoteHost.call, **named):
        read.extend(arguments[1:2] if method.__name__ == "read" else ())
        return original(host, method, *arguments, **named)

    read = []
    monkeypatch.setattr(RemoteHost, "call", call)
    shutil.copytree(varied_run().path, sshd.runs / "far")
    run_with("near", evals={1: [group(2, response("4 \ud800", True))]})
    here = printed("r", "--search", "ünknown")
    assert len(here) == 1
    assert printed("box:far", "--search", "ünknown") == here
    assert [each["change"] for each in printed("box:far", "--against", "near")] == ["lost"]
    assert set(read) == {"run.json", "events.jsonl"}
