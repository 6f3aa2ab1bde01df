"""Hosts that look the same wherever the tests run."""

import threading
from dataclasses import replace

from rltui.hosts.base import LinkLost
from rltui.hosts.local import LocalHost
from rltui_engine.data.probe import probe_data
from rltui_engine.findings import error
from rltui_engine.launch.lifecycle import Launch
from rltui_engine.launch.sweeping import Sweep
from rltui_engine.machine.hardware import Hardware, parse_hardware
from rltui_engine.preflight.facts import gather_facts

GIB = 2**30
LAPTOP = Hardware(host_bytes=16 * GIB, host_free_bytes=14 * GIB, cores=8, torch_device="cpu")
GPU_BOX = replace(parse_hardware("2xH100-80G"), planned=False, host_bytes=256 * GIB)


class FixedHost(LocalHost):
    """Reads real run folders, but only notes what it was asked to launch, resume or stop."""

    def __init__(self, name="local", hardware=LAPTOP):
        self.name, self._hardware = name, hardware
        self.asked = []
        self.is_down = False
        self.answers = threading.Event()  # cleared, the slow calls hang
        self.answers.set()

    def _reach(self):
        if self.is_down:
            raise LinkLost(error("link-lost", f"{self.name} can't be reached."))

    def hardware(self, gpus=None):
        self._reach()
        return self._hardware

    def facts(self, draft, purpose="train", gpus=None):
        self.answers.wait()
        facts = gather_facts(draft, self.hardware(), purpose, slow=False)
        builtin = all(source.startswith("builtin:") for source in draft.config.data.train)
        return replace(facts, data=probe_data(draft.config, purpose, tokenize=False) if builtin else None)

    def runs(self):
        self.answers.wait()
        self._reach()
        return super().runs()

    def read(self, *arguments):
        self._reach()
        return super().read(*arguments)

    def launch(self, draft, name=None, gpus=None):
        self.asked.append(("launch", draft))
        return Launch("grpo")

    def resume(self, run, overrides=(), gpus=None):
        self.asked.append(("resume", run, list(overrides)))
        return Launch(run)

    def fork(self, run, overrides=(), step=None, name=None, gpus=None):
        self.asked.append(("fork", run, list(overrides), step))
        return Launch("rloo")

    def sweep(self, combinations, name=None, gpus=None, go_on=False):
        self.asked.append(("sweep", [each.overrides for each in combinations]))
        return Sweep("both", [Launch("grpo"), Launch("rloo")])

    def stop(self, run, now=False):
        self.asked.append(("stop", run, now))
