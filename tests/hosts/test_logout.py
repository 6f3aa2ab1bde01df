"""The warning about systemd-logind, on a file tree laid out as a host's would be."""

import pytest

from rltui_engine.config.loading import Draft
from rltui_engine.machine import logout

SESSION = "0::/user.slice/user-1000.slice/session-4.scope\n"
OWN_SCOPE = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/run-r1.scope\n"
MAIN, DROP_IN = "etc/systemd/logind.conf", "etc/systemd/logind.conf.d/50-site.conf"
LINGER = {"var/lib/systemd/linger/ada": ""}
ENDS, REMOVES = "logout-ends-run", "logout-removes-ipc"


def findings(root, files, uid=1000):
    for path, text in ({"proc/self/cgroup": SESSION.replace("1000", str(uid))} | files).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return logout.logind_findings(root, "ada" if uid else "root", uid)


@pytest.mark.parametrize(
    ("files", "codes"),
    [
        ({}, [REMOVES]),
        (LINGER, []),
        ({MAIN: "[Login]\n#KillUserProcesses=no\n#RemoveIPC=no\n"}, []),
        ({"usr/lib/systemd/logind.conf": "[Login]\n#KillUserProcesses=yes\n"}, [ENDS, REMOVES]),
        ({MAIN: "#KillUserProcesses=no\nKillUserProcesses = True\nRemoveIPC=off\n"}, [ENDS]),
        ({MAIN: "KillUserProcesses=yes\n"} | LINGER, [ENDS]),
        ({MAIN: "KillUserProcesses=yes\n", DROP_IN: "KillUserProcesses=no\n"} | LINGER, []),
        ({DROP_IN: "", DROP_IN.replace("etc", "usr/lib"): "KillUserProcesses=yes\n"} | LINGER, []),
        (
            {MAIN: "KillUserProcesses=yes\nKillExcludeUsers=ada\n", DROP_IN: "KillExcludeUsers=bo"} | LINGER,
            [],
        ),
        ({MAIN: "KillUserProcesses=no\nKillOnlyUsers=bo ada\n"} | LINGER, [ENDS]),
        ({MAIN: "KillUserProcesses=yes\nKillOnlyUsers=bo\n"} | LINGER, []),
        ({MAIN: "KillUserProcesses=yes\n", "proc/self/cgroup": OWN_SCOPE} | LINGER, []),
        ({"proc/self/cgroup": OWN_SCOPE}, [ENDS, REMOVES]),
        ({MAIN: "KillUserProcesses=yes\n", "proc/self/cgroup": "0::/\n"}, []),
    ],
)
def test_what_logind_would_do(tmp_path, files, codes):
    found = findings(tmp_path, files)
    assert [finding.code for finding in found] == codes
    assert all(each.severity == "warning" and "loginctl enable-linger ada" in each.message for each in found)


def test_root_is_spared(tmp_path):
    assert findings(tmp_path, {MAIN: "KillUserProcesses=yes\n"}, uid=0) == []


@pytest.mark.parametrize("over_ssh", [True, False])
def test_the_check_warns_only_over_ssh(tmp_path, monkeypatch, over_ssh):
    from rltui_engine.machine.hardware import detect_hardware
    from rltui_engine.preflight.facts import gather_facts

    warnings = findings(tmp_path, {})
    monkeypatch.setattr(logout, "logind_findings", lambda root, user, uid: warnings)
    monkeypatch.setenv("SSH_CONNECTION", "127.0.0.1 1 127.0.0.1 22")
    if not over_ssh:
        monkeypatch.delenv("SSH_CONNECTION")
    facts = gather_facts(Draft(), detect_hardware(None), slow=False)
    assert (REMOVES in [finding.code for finding in facts.findings]) == over_ssh
