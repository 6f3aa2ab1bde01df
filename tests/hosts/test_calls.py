"""The JSON that is derived from a call's signature, and the words that a host answers in."""

import json
import math

import pytest

from rltui.hosts import wire
from rltui.hosts.base import HostCalls
from rltui.hosts.manifest import ManifestEntry, UploadManifest
from rltui.hosts.service import PathCalls
from rltui_engine.config.loading import Draft, load_config
from rltui_engine.findings import Refusal, warning
from rltui_engine.runs.folder import RunFolder


def advice(call, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        call(*arguments, **options)
    return str(caught.value)


def test_a_request_keeps_the_form_of_protocol_1():
    """Released viewers send this, and released hosts read it."""
    path = "/rows \udcff.csv"
    draft = Draft(
        "a.yaml", {"model.chat_template_args": {"n": math.inf}}, {}, [warning("odd", "Odd.", "seed")]
    )
    entry = ManifestEntry("data.train", 0, path, "travels", size=3, files={path: "ab"})
    arguments = {"draft": draft, "manifest": UploadManifest("box", "/home", [entry]), "gpus": None}
    sent = json.loads(json.dumps(wire.dump_arguments(arguments)))
    item = {"key": "data.train", "index": 0, "path": path, "fate": "travels", "tail": "", "size": 3}
    assert sent == {
        "draft": {
            "source": "a.yaml",
            "values": {"model.chat_template_args": {"n": math.inf}},
            "origins": {},
            "findings": [{"severity": "warning", "code": "odd", "keys": ["seed"], "message": "Odd."}],
            "readable": True,
        },
        "cargo": {"host": "box", "home": "/home", "items": [item | {"problem": "", "files": {path: "ab"}}]},
        "gpus": None,
    }
    assert wire.load_arguments(PathCalls.facts, sent) == arguments


@pytest.mark.slow
def test_a_host_of_another_version_says_what_it_lacks(connect):
    def later(self, run: str) -> None: ...

    def find(self, run: str, exactly: bool = True) -> str: ...

    def doctor(self) -> list[int]: ...

    host = connect()
    assert "doesn't know 'later'. Upgrade it there." in advice(host.call, later, "a")
    assert "doesn't know 'exactly'. Upgrade it there." in advice(host.call, find, "a")
    assert "Install the same version on both." in advice(host.call, doctor)
    assert host.call(HostCalls.runs) == []


@pytest.mark.slow
def test_commands_that_a_host_suggests_name_the_host(sshd, connect, tiny_config):
    host, draft = connect(), load_config(str(tiny_config))
    assert "Try `rltui run quickstart --host box`." in advice(host.find, "a")
    (sshd.runs / "a").mkdir(parents=True)
    assert "`rltui resume box:a`, or delete it by `rltui rm box:a`." in advice(host.launch, draft, "a")
    with RunFolder(sshd.runs / "a").hold_lock():
        assert "`rltui attach box:a`, or end it first with `rltui stop box:a`." in advice(host.remove, "a")
    assert "No run is called 'this machine'." in advice(host.find, "this machine")
    if not host.hardware().gpus:
        assert "box has none." in advice(host.hardware, gpus="0")
        on_gpus = draft.with_overrides(["cluster.device=cuda"])
        assert "`rltui doctor --host box` says more." in advice(host.launch, on_gpus)


@pytest.mark.slow
def test_the_advice_of_a_host_that_ignores_its_name_comes_with_a_warning(sshd, connect):
    without_name = """sed -u 's/,"host":[^,]*}$/}/'"""
    sshd.install_wrapper(f'{without_name} | "$RLTUI" "$@" | {without_name}')
    assert "`rltui run quickstart`.\nType such commands on box:" in advice(connect().find, "a")
