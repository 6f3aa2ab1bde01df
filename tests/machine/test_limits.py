import os
import signal
import subprocess
import sys

import psutil
import pytest

from rltui_engine.machine import limits


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """cgroups(membership, files) describes a machine of 64 cores."""

    def describe(membership, files):
        for name, text in {"self": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "CGROUP_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    return describe


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {}, 64),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "12800000 100000\n"}, 64),
        ("0::/job/step\n", {"job/cpu.max": "800000 100000\n", "job/step/cpu.max": "max 100000\n"}, 8),
        ("3:cpu,cpuacct:/a\n", {"cpu/a/cpu.cfs_quota_us": "400000", "cpu/a/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu,cpuacct:/a\n", {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cores_are_the_jobs_not_the_hosts(cgroups, membership, files, cores):
    cgroups(membership, files)
    assert limits.usable_cores() == cores


def test_host_memory_is_the_cgroups_without_its_page_cache(cgroups):
    stat = "anon 300\nactive_file 100\ninactive_file 400\n"
    cgroups("0::/job\n", {"job/memory.max": "1000", "job/memory.current": "800", "job/memory.stat": stat})
    assert limits.host_memory() == (300, 1000)


def test_host_memory_without_a_limit_is_the_machines(cgroups):
    cgroups("0::/\n", {"memory.max": "max", "memory.current": "800"})
    assert limits.host_memory()[1] == psutil.virtual_memory().total


@pytest.mark.slow
def test_a_sleeping_process_is_idle():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert limits.process_state(process.pid) == "idle"


@pytest.mark.slow
def test_a_computing_a_stopped_and_a_dead_process_are_told_apart():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            assert limits.process_state(process.pid) == "busy"
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            assert limits.process_state(process.pid) == "stopped"
        finally:
            process.kill()
    assert limits.process_state(process.pid) == "gone"
