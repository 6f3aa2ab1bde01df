"""One run, driven through the `rltui` command as a person would, and watched from outside."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.faults.steered_reward import WEIGHT

HERE = Path(__file__).parent
RLTUI = Path(sys.executable).with_name("rltui")
PATIENCE = 180
PROMISED_SECONDS = 30


def wait_until(condition, what, seconds=PATIENCE, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"no {what} after {seconds} s"
        time.sleep(pause)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def write_shadows(folder):
    """Files of a user's that have the names of modules which workers import, early and late."""
    for name in ("secrets", "msgspec", "torch"):
        (folder / f"{name}.py").write_text("raise RuntimeError('the working folder shadows an import')\n")


def offline_environment(folder):
    path = os.pathsep.join(filter(None, [str(HERE / "offline"), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "OFFLINE_RECORD": str(folder / "network"), "HF_HUB_OFFLINE": "1"}


class LiveRun:
    """A launch is the time from one `run` or `resume` to its end; `events` are those of the newest."""

    def __init__(self, name, config, folder, *overrides, home=None, prefix=(), root=""):
        self.name, self.controls = name, folder
        home = home or folder / "home"
        self.path = Path(f"{root}{home}") / "runs" / name
        self.environment = offline_environment(folder) | {"RLTUI_HOME": str(home)}
        self.viewer = None
        self._command = [*prefix, RLTUI]
        self._first = ["run", config, "--name", name, "train.steps=100000", "checkpoint.every=2"]
        self._first += [f"reward.functions={HERE / 'steered_reward.py'}:reward", f"reward.weights={WEIGHT}"]
        self._first += [f"reward.args={{controls: '{folder}'}}", "reward.timeout_seconds=600", *overrides]
        self._offset = 0
        self._seen = set()

    def rltui(self, *arguments, status=0):
        command = [*self._command, *arguments]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stdout + done.stderr
        return done.stdout + done.stderr if status else done.stdout

    def launch(self, *overrides):
        """Starts or resumes the run, with a viewer, and returns when the driver has said something."""
        self.end_viewer()
        self._offset = len(self._bytes())
        arguments = ["resume", self.name] if self.path.exists() else self._first
        with (self.controls / "viewer").open("w") as output:
            self.viewer = subprocess.Popen(
                [*self._command, *arguments, *overrides, "--no-ui"],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        wait_until(lambda: self.events() or self.viewer.poll() is not None, "first event")
        assert self.events(), self.viewer_output()
        self.driver = psutil.Process(json.loads((self.path / "lock").read_text())["pid"])

    def ensure_training(self):
        """Resuming here, and saving again, is the proof that the last fault left a resumable run."""
        if self.viewer is None or self.viewer.poll() is not None or self.events("finished"):
            self.end()
            saved = self.saved_steps()
            self.launch()
            assert self.wait_for("started")["step"] == max(saved, default=0)
        self.wait_for("checkpoint")

    def events(self, kind=None):
        events = []
        for line in self._bytes()[self._offset :].split(b"\n")[:-1]:
            with suppress(ValueError):
                events.append(json.loads(line))
        return [event for event in events if kind in (None, event["type"])]

    def wait_for(self, kind, after=0, **fields):
        def find():
            self.processes()
            alive, events = is_alive(self.driver), self.events()
            for event in events:
                if event["type"] == kind and event["time"] > after and fields.items() <= event.items():
                    return event
            assert alive, f"the run ended without a {kind} event: {events[-1]}\n{self.log()[-4000:]}"
            return None

        return wait_until(find, f"{kind} event")

    def goes_on(self):
        """Whether another step is trained from now."""
        return self.wait_for("step", after=time.time() + 1)

    @contextmanager
    def held_in_reward(self):
        (self.controls / "hold").touch()
        try:
            wait_until(self._is_held, "reward phase")
            yield
        finally:
            (self.controls / "hold").unlink()

    def worker(self, rank):
        return psutil.Process(self.wait_for("device", rank=rank)["pid"])

    def processes(self):
        """Every process that this run's drivers have been seen to start, and that still lives."""
        with suppress(psutil.NoSuchProcess):
            self._seen |= {self.driver, *self.driver.children(recursive=True)}
        for process in psutil.process_iter():
            with suppress(OSError):
                if os.getsid(process.pid) == self.driver.pid:
                    self._seen.add(process)
        return [process for process in self._seen if is_alive(process)]

    def ending(self, since):
        """How the run ended, as a viewer is told. It must be over in time, with nothing left behind."""
        left = since + PROMISED_SECONDS - time.time()
        wait_until(lambda: not self.processes(), "end to the run's processes", left)
        assert not self.scratch_folders()
        status = self.listed()["status"]
        lines = self.rltui("attach", self.name, "--json", status=int(status == "failed")).splitlines()
        finished = json.loads([line for line in lines if line.startswith("{")][-1])
        assert (finished["type"], finished["status"]) == ("finished", status)
        if self.viewer.poll() is None:
            assert self.viewer.wait(PATIENCE) == int(status == "failed"), self.viewer_output()
        return finished

    def scratch_folders(self):
        return [
            path for top in ("/tmp", self.environment.get("TMPDIR", "/tmp")) for path in self._sessions(top)
        ]

    def listed(self):
        return next(run for run in json.loads(self.rltui("runs", "--json")) if run["name"] == self.name)

    def saved_steps(self):
        return sorted(int(path.name[5:]) for path in (self.path / "checkpoints").glob("step-*"))

    def log(self):
        return (self.path / "logs" / "driver.log").read_text()

    def viewer_output(self):
        return (self.controls / "viewer").read_text()

    def network_record(self):
        return (self.controls / "network").read_text().splitlines()

    def end_viewer(self):
        if self.viewer:
            self.viewer.kill()
            self.viewer.wait()

    def end(self):
        self.end_viewer()
        if hasattr(self, "driver"):
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    if process == self.driver or process.status() == psutil.STATUS_STOPPED:
                        process.send_signal(signal.SIGKILL)
            wait_until(lambda: not self.processes(), "end to the run's processes", PROMISED_SECONDS)

    def _sessions(self, top):
        return Path(top).glob(f"rltui-*/ray/session_*_{self.driver.pid}")

    def _is_held(self):
        phase = [each for each in self.events("phase") if each.get("role") != "sampler"][-1]
        return phase["name"] in ("reward", "wait") and time.time() - phase["time"] > 1.5

    def _bytes(self):
        with suppress(FileNotFoundError):
            return (self.path / "events.jsonl").read_bytes()
        return b""
