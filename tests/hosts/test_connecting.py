"""Getting through to rltui on a host, against a real sshd, and what is said when that fails."""

import json
import shlex
import shutil
import socket
import threading

import pytest

from rltui.hosts import wire
from rltui.hosts.base import LinkLost, LoginNeeded
from rltui.hosts.ssh_errors import explain_failure
from rltui_engine.findings import Refusal
from tests.support.sshd import RLTUI, make_key, wait_for

pytestmark = pytest.mark.slow


def failure(host, kind=Refusal):
    with pytest.raises(kind) as caught:
        host.runs()
    [finding] = caught.value.findings
    return finding.code, finding.message


def test_banners_and_chatty_start_up_files_are_skipped(sshd, connect):
    sshd.banner.write_text("Authorised users only.\nConnection refused to all others.\n")
    noise = """echo '{"protocol": 0}'; echo loading modules >&2; printf '\\033[1m\\377 no newline'"""
    (sshd.home / ".bashrc").write_text(noise)
    sshd.install_wrapper(f'{noise}; exec "$RLTUI" "$@"')
    assert connect().runs() == []


def test_the_users_remote_command_terminal_and_forwards_are_set_aside(sshd, connect):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        forward = f"LocalForward {taken.getsockname()[1]} 127.0.0.1:{sshd.port}\n ExitOnForwardFailure yes"
        sshd.add_alias("fancy", extra=f"RemoteCommand tmux attach\n RequestTTY force\n {forward}")
        assert connect("fancy").runs() == []
    [client] = sshd.clients()
    assert [each.status for each in client.net_connections()] == ["ESTABLISHED"]


def test_no_environment_leaves_the_machine(sshd, connect, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_not_for_the_host")
    host = connect()
    host.runs()
    [server] = sshd.servers()
    assert server.environ()["HOME"] == str(sshd.home)
    assert "hf_not_for_the_host" not in str(server.environ())
    host.close()
    wait_for(lambda: not sshd.servers() and not sshd.clients())


def test_an_unknown_host_key_is_not_accepted(sshd, connect):
    sshd.known_hosts.write_text("")
    code, message = failure(connect(), LoginNeeded)
    assert code == "host-key-unknown" and "`ssh box`" in message
    assert sshd.known_hosts.read_text() == ""


def test_a_changed_host_key_is_not_a_passing_fault(sshd, connect):
    sshd.known_hosts.write_text(f"box {make_key(sshd.folder / 'other')}")
    with pytest.raises(Refusal, match="not the one that ssh remembers") as caught:
        connect().runs()
    assert not isinstance(caught.value, LinkLost)


def test_a_refused_login_is_not_tried_again_and_again(sshd, connect):
    sshd.authorized_keys.write_text("")
    host = connect()
    for _ in range(5):
        code, message = failure(host, LoginNeeded)
        assert code == "login-failed" and "ssh-copy-id box" in message
    log = sshd.folder / "sshd.log"
    assert wait_for(lambda: log.read_text().count("authenticating user")) == 1


@pytest.mark.parametrize("level", ["QUIET", "DEBUG3"])
def test_the_cause_is_told_at_any_log_level(sshd, connect, level):
    sshd.authorized_keys.write_text("")
    sshd.add_alias("own", extra=f"LogLevel {level}")
    code, message = failure(connect("own"), LoginNeeded)
    assert code == "login-failed" and "debug" not in message


@pytest.mark.parametrize("name", ["me@box:2222", "box:22", "me@[::1]:2222", "me@box", "fd00::1"])
def test_a_port_after_a_colon_gets_the_form_that_ssh_takes(name):
    refusal = explain_failure(name, 255, [f"ssh: Could not resolve hostname {name}: Name not known"], None)
    assert (f"Write ssh://{name} " in str(refusal)) == name.endswith("22")


@pytest.mark.parametrize(
    ("shell", "file", "line"),
    [
        ("bash", ".profile", "cat; PATH=$PATH:~/tools"),
        ("tcsh", ".login", 'setenv PATH "${PATH}:$HOME/tools"'),
    ],
)
def test_rltui_is_found_on_the_path_of_a_login_shell(sshd, connect, shell, file, line):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    (sshd.home / "tools").mkdir()
    sshd.program.rename(sshd.home / "tools/rltui")
    (sshd.home / ".bashrc").write_text(f"export SHELL={shutil.which(shell)}")
    (sshd.home / file).write_text(f"echo Welcome\n{line}\n")
    assert connect().runs() == []


def test_a_refused_connection(sshd, connect):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        sshd.add_alias("closed", port=held.getsockname()[1])
        code, message = failure(connect("closed"), LinkLost)
    assert code == "host-unreachable"
    assert message.startswith("Can't reach closed: the connection was refused. Check that sshd runs")


def test_a_host_that_never_answers_times_out(sshd, connect, monkeypatch):
    monkeypatch.setattr("rltui.hosts.ssh_command.CONNECT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        sshd.add_alias("mute", port=mute.getsockname()[1])
        assert "it doesn't answer" in failure(connect("mute"), LinkLost)[1]


def test_closing_frees_a_call_that_waits_for_a_host(sshd, connect):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        sshd.add_alias("mute", port=mute.getsockname()[1])
        host, results = connect("mute"), []
        caller = threading.Thread(target=lambda: results.append(failure(host, LinkLost)))
        caller.start()
        with mute.accept()[0]:
            host.close()
            caller.join(10)
            assert results
            wait_for(lambda: not sshd.clients(), 10)


def test_a_login_that_hangs_is_given_up(sshd, connect, monkeypatch):
    monkeypatch.setattr("rltui.hosts.link.START_SECONDS", 0.5)
    sshd.install_wrapper("read -r answer")
    assert "didn't start rltui in time" in failure(connect(), LinkLost)[1]


def test_missing_rltui_says_what_to_run_and_that_is_enough(sshd, connect):
    sshd.program.unlink()
    code, message = failure(connect())
    assert code == "rltui-missing"
    assert "python3 -m venv ~/rltui-env && ~/rltui-env/bin/pip install" in message
    assert "--remote-command" in message
    (sshd.home / "rltui-env/bin").mkdir(parents=True)
    (sshd.home / "rltui-env/bin/rltui").symlink_to(RLTUI)
    assert connect().runs() == []


def test_rltui_off_the_path_is_pointed_out_and_remembered(sshd, connect):
    program = sshd.home / """mini"conda/envs/it's $(touch mark)/bin/rltui"""
    program.parent.mkdir(parents=True)
    sshd.program.rename(program)
    assert f"--remote-command {shlex.quote(str(program))}" in failure(connect())[1]
    assert connect("box", str(program)).runs() == []
    assert "There is no program /no/rltui on box" in failure(connect("box", "/no/rltui"))[1]
    assert connect().runs() == []
    assert not (sshd.home / "mark").exists()
    program.rename(sshd.program)
    assert connect().runs() == []


def test_a_tilde_in_the_remote_command_means_the_hosts_home(sshd, connect, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    sshd.program.rename(sshd.home / "tool")
    assert connect("box", "~/tool").runs() == []
    assert connect("box", str(tmp_path / "tool")).runs() == []


def test_a_broken_installation_shows_its_last_words(sshd, connect):
    sshd.install_wrapper("echo \"ModuleNotFoundError: No module named 'yaml'\" >&2; exit 1")
    code, message = failure(connect())
    assert code == "remote-broken" and "No module named 'yaml'" in message


def test_another_protocol_says_how_to_upgrade(sshd, connect):
    hello = {"protocol": wire.PROTOCOL + 1, "version": "9.0", "program": "/e/rltui", "python": "/e/python"}
    sshd.install_wrapper(f"echo '{wire.MARK.decode()}{json.dumps(hello)}'; cat")
    code, message = failure(connect())
    assert code == "protocol-differs"
    assert "box has rltui 9.0" in message and "/e/python -m pip install --upgrade ." in message


@pytest.mark.parametrize("command", ["", "/no/such/ssh"])
def test_no_ssh_on_this_machine(connect, monkeypatch, command):
    monkeypatch.setenv("RLTUI_SSH", command)
    monkeypatch.setenv("PATH", "/nowhere")
    assert failure(connect())[0] == "ssh-missing"
