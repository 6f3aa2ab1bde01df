"""A real file system that fills up: a small tmpfs, in a mount namespace of the test's own."""

import subprocess
import time
from contextlib import suppress

import pytest

from tests.faults.live_run import LiveRun

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tiny_config, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=2g tmpfs "$0" && echo mounted && read _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine lets no user mount a tmpfs")
        inside = ["nsenter", "--target", str(holder.pid), "--user", "--mount", "--preserve-credentials"]
        run = LiveRun(
            "cramped", tiny_config, tmp_path, home=disk, prefix=inside, root=f"/proc/{holder.pid}/root"
        )
        run.resize = lambda size: subprocess.run(
            [*inside, "mount", "-o", f"remount,size={size}", disk], check=True
        )
        yield run
        run.end()


def fill(run, leave):
    """Other files take all but `leave` bytes."""
    run.resize("64m")
    with (run.path.parent.parent / "filler").open("ab", buffering=0) as filler:
        with suppress(OSError):
            while filler.write(bytes(2**20)):
                pass
        filler.truncate(filler.tell() - leave)


def test_a_disk_that_fills_in_a_save_or_in_a_step_fails_the_run_and_keeps_its_checkpoints(run):
    for leave, where in [(2**19, "while saving a checkpoint"), (0, "of step")]:
        run.ensure_training()
        with run.held_in_reward():
            saved = run.saved_steps()
            fill(run, leave)
        finished = run.ending(time.time())
        assert (finished["status"], finished["code"]) == ("failed", "disk-full")
        assert where in finished["message"]
        assert run.saved_steps() == saved
        assert not any((run.path / "checkpoints").glob(".*"))
        (run.path.parent.parent / "filler").unlink()
        run.resize("2g")
    run.ensure_training()
