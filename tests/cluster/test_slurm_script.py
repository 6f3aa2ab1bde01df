"""Runs the manual's Slurm scripts, with stand-ins for Slurm, Ray and rltui that note their calls."""

import os
import re
import subprocess
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
ONE_NODE, SEVERAL_NODES = re.findall(r"```sh\n(#!/bin/bash\n.*?)```", MANUAL, re.DOTALL)
JOB = {"SLURM_JOB_NAME": "job", "SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "32", "SLURMD_NODENAME": "n1"}


@pytest.fixture
def submit(tmp_path):
    def run(script, nodes=2, ray="true"):
        bodies = {"srun": "", "rltui": "", "sleep": "", "openssl": "", "ray": ray}
        for name, body in (bodies | {"scontrol": "echo ' NodeAddr=n1-ib NodeHostName=other'"}).items():
            (tmp_path / name).write_text(f'#!/bin/sh\necho "{name} $*" >>calls\n{body}\n')
            (tmp_path / name).chmod(0o755)
        (tmp_path / "calls").write_text("")
        variables = JOB | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_NUM_NODES": str(nodes)}
        script = script.replace("/shared", str(tmp_path))
        done = subprocess.run(
            ["bash", "-c", script], cwd=tmp_path, env=variables, capture_output=True, timeout=60
        )
        calls = (tmp_path / "calls").read_text().splitlines()
        return done.returncode, *(
            [each for each in calls if each.startswith(name)] for name in ("srun", "rltui")
        )

    return run


@pytest.mark.parametrize("script", [ONE_NODE, SEVERAL_NODES], ids=["one", "several"])
def test_one_line_serves_a_job_that_is_requeued(submit, script):
    assert submit(script)[2][0].startswith("rltui run CONFIG --name job --continue --no-ui")


@pytest.mark.parametrize("nodes", [1, 3])
def test_each_step_has_its_cores_and_slurms_name_for_the_head(submit, nodes):
    status, steps, [launch] = submit(SEVERAL_NODES, nodes)
    assert status == 0 and len(steps) == min(nodes, 2)
    assert all("--cpus-per-task=32" in step and re.search("--(nodelist|exclude)=n1 ", step) for step in steps)
    assert "cluster.address=n1-ib:" in launch and f"cluster.workers={8 * nodes} " in launch


def test_a_head_that_never_starts_ends_the_job(submit):
    status, _, launches = submit(SEVERAL_NODES, ray="false")
    assert (status, launches) == (1, [])
