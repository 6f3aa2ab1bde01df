"""Host names, the SSH config, and the wire's framing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.hosts import wire
from rltui.hosts.connect import locate_runs, open_host
from rltui.hosts.ssh_command import ssh_arguments
from rltui.hosts.ssh_config import ssh_aliases
from rltui_engine.findings import Refusal


@pytest.mark.parametrize(
    "name",
    ["-v", "-oProxyCommand=true", "me@-v", "", "a b", "a;b", "$(a)", "`a`", "a\nb", "a'b", "a|b", "a\n"],
)
def test_what_is_not_a_host_is_refused(name):
    for attempt in (lambda: open_host(name), lambda: locate_runs([f"{name}:run"], open_host(None))):
        with pytest.raises(Refusal) as caught:
            attempt()
        assert caught.value.findings[0].code == "bad-host"


@pytest.mark.parametrize(
    "name", ["gpu-a", "gpu_1.example", "me@box", "me@corp.example@box", "127.0.0.1", "::1", "ssh://me@box:22"]
)
def test_only_the_name_varies_in_the_ssh_command(name):
    ours, other = ssh_arguments(name, may_ask=False), ssh_arguments("other", may_ask=False)
    assert [pair for pair in zip(ours, other, strict=True) if pair[0] != pair[1]] == [(name, "other")]


def test_the_remote_command_reads_the_same_in_any_login_shell():
    script = ssh_arguments("box", may_ask=False)[-1].removeprefix("sh -c '").removesuffix("'")
    assert not set(script) & set("'\\!\n")


def test_aliases_follow_includes_and_leave_out_patterns(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RLTUI_SSH", raising=False)
    assert ssh_aliases() == []
    (tmp_path / ".ssh/more").mkdir(parents=True)
    (tmp_path / ".ssh/more/lab").write_bytes(b"# \xff\nhost=lab\r\nInclude ~/.ssh/config\nHost 'broken\n")
    (tmp_path / ".ssh/config").write_text(
        'Host gpu-a "gpu-b" # big\n  HostName 127.0.0.1\nInclude more/* none\n'
        "Host * node? !gpu-c -v local\n\tHOST gpu-a last\n#Host old\n"
    )
    assert ssh_aliases() == ["gpu-a", "gpu-b", "lab", "last"]
    (tmp_path / "other config").write_text("Host other\n")
    monkeypatch.setenv("RLTUI_SSH", f"ssh -F '{tmp_path}/other config'")
    assert ssh_aliases() == ["other"]


@given(st.binary().filter(lambda noise: wire.MARK not in noise), st.binary())
def test_a_message_survives_any_noise_before_it(noise, content):
    message = {"text": content.decode(errors="surrogateescape")}
    lines = (noise + wire.encode(message)).split(b"\n")
    assert [each for each in map(wire.decode, lines) if each is not None] == [message]
