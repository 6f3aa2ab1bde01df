import os
import shutil
import subprocess
import sys
import tempfile
from unittest import mock

import psutil
import pytest

from rltui_engine.cluster import environment
from rltui_engine.cluster.environment import RankInfo, worker_environment
from rltui_engine.cluster.guards import guard_environment, make_scratch_folder
from rltui_engine.cluster.rank import Rank
from tests.support.workers import ROOT

ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"


@pytest.mark.parametrize(
    ("backend", "inherited", "expected"),
    [
        ("transformers", {}, {ALLOCATOR: "expandable_segments:True"}),
        ("transformers", {ALLOCATOR: "expandable_segments:False"}, {}),
        (
            "transformers",
            {"PYTORCH_ALLOC_CONF": "a:1"},
            {"PYTORCH_ALLOC_CONF": "a:1,expandable_segments:True"},
        ),
        ("vllm", {}, {ALLOCATOR: "expandable_segments:True"}),
    ],
)
def test_segments_expand_unless_the_user_has_chosen(backend, inherited, expected):
    variables = worker_environment(RankInfo("cuda", backend), inherited)
    assert {name: value for name, value in variables.items() if "ALLOC" in name} == expected


def test_vllm_finds_the_programs_of_an_environment_that_was_never_activated():
    path = worker_environment(RankInfo("cuda", "vllm"), {"PATH": "/nowhere"})["PATH"]
    assert shutil.which("pytest", path=path) == os.path.join(os.path.dirname(sys.executable), "pytest")


def test_one_machine_stays_on_loopback_whatever_the_shell_says():
    inherited = {"GLOO_SOCKET_IFNAME": "eth0", "NCCL_SOCKET_IFNAME": "ib", "VLLM_HOST_IP": "10.0.0.1"}
    variables = worker_environment(RankInfo("cuda", "vllm"), inherited)
    assert [variables[name] for name in inherited] == ["lo", "=lo", "127.0.0.1"]


def test_several_machines_use_the_nodes_interface_unless_the_user_chose(monkeypatch):
    monkeypatch.setattr(environment, "interface_of", {"10.0.0.2": "eth1"}.get)
    info = RankInfo("cuda", "vllm", address="10.0.0.2", one_machine=False)
    variables = worker_environment(info, {"NCCL_SOCKET_IFNAME": "ib"})
    assert variables["GLOO_SOCKET_IFNAME"] == "eth1"
    assert "NCCL_SOCKET_IFNAME" not in variables


@pytest.mark.parametrize(
    ("workers", "chosen", "threads"), [(1, None, 8), (3, None, 2), (16, None, 1), (2, 5, 5)]
)
def test_workers_share_the_cores(monkeypatch, workers, chosen, threads):
    monkeypatch.setattr(environment, "usable_cores", lambda: 8)
    info = RankInfo("cpu", "transformers", local_workers=workers, threads=chosen)
    assert worker_environment(info, {"OMP_NUM_THREADS": "1"})["OMP_NUM_THREADS"] == str(threads)


def test_the_rendezvous_listens_only_where_it_is_told():
    rank = Rank()
    port = rank.listen("127.0.0.1")
    assert ("127.0.0.1", port) in [each.laddr for each in psutil.Process().net_connections()]


def test_each_embedded_ray_gets_a_new_token_and_a_cluster_keeps_its_own():
    with mock.patch.dict(os.environ, RAY_AUTH_MODE="disabled", RAY_AUTH_TOKEN="the cluster's"):
        guard_environment(embedded=False)
        tokens = [os.environ["RAY_AUTH_TOKEN"]]
        for _ in range(2):
            guard_environment(embedded=True)
            tokens.append(os.environ["RAY_AUTH_TOKEN"])
        assert os.environ["RAY_AUTH_MODE"] == "token"
    assert tokens[0] == "the cluster's"
    assert len(set(tokens)) == 3


def test_the_scratch_folder_is_private_and_short_under_a_long_tmpdir(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / ("x" * 80)))
    scratch = make_scratch_folder()
    mode = scratch.stat().st_mode & 0o777
    scratch.rmdir()
    assert mode == 0o700
    assert len(f"{scratch}/ray/session_2026-01-01_00-00-00_000000_4194304/sockets/plasma_store") <= 107


@pytest.mark.slow
def test_a_rank_and_the_driver_can_be_imported_without_ray_or_torch():
    code = (
        "import sys, rltui_engine.cluster.rank, rltui_engine.driver.run, rltui_engine.jobs.loop;"
        "print(sorted({'ray', 'torch'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.slow
def test_each_worker_sees_its_own_gpu_even_if_ray_is_told_not_to_hide_any():
    variables = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "5, 3"}
    command = [sys.executable, "-m", "tests.cluster.visible_gpus"]
    output = subprocess.check_output(command, env=os.environ | variables, cwd=ROOT, text=True)
    assert output.splitlines()[-1] == "['3', '5']"
