"""Both ends of the proof that a run asks nothing of a cloud's metadata service. Nothing is ever sent."""

import subprocess
import sys

import pytest

from rltui_engine.cluster.guards import make_private_home
from tests.faults.live_run import offline_environment

pytestmark = pytest.mark.slow

COUNT_REQUESTS = """
import os, requests
from unittest import mock
from ray._common.usage import usage_lib
with mock.patch.object(requests, "get", side_effect=requests.ConnectionError) as get:
    for home in {homes!r}:
        get.reset_mock()
        usage_lib.get_cluster_config_to_report(os.path.join(home, "ray_bootstrap_config.yaml"))
        print(get.call_count)
"""


def test_the_private_home_takes_rays_requests_from_three_to_none(tmp_path):
    code = COUNT_REQUESTS.format(homes=[str(tmp_path), str(make_private_home(tmp_path))])
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=offline_environment(tmp_path), text=True
    )
    assert output.split() == ["3", "0"]


def test_the_tests_own_guard_would_notice_a_request(tmp_path):
    announce_only = "import sys; sys.audit('socket.getaddrinfo', 'example.invalid', 80, 0, 0, 0)"
    done = subprocess.run(
        [sys.executable, "-c", announce_only], env=offline_environment(tmp_path), capture_output=True
    )
    assert done.returncode == 1
    assert "blocked example.invalid" in (tmp_path / "network").read_text()
