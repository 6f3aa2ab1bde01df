from contextlib import ExitStack

import pytest

from rltui_engine.environments.pool import EnvironmentPool
from rltui_engine.environments.toolbox import Toolbox
from rltui_engine.rewards.pool import RewardPool
from rltui_engine.usercode import process
from tests.support.data import config_with

CODE = """
import asyncio, os, re, sqlite3, subprocess, time
from typing import Literal
HERE = os.path.dirname(__file__)
def note(text):
    with open(HERE + "/notes", "a") as file: file.write(f"{text}\\n")
def trouble(kind):
    if kind == "sleep": time.sleep(99)
    if kind == "regex": re.match("(a+)+b", "a" * 64)  # never gives up the GIL
    if kind == "kill": os.kill(os.getpid(), 9)
    if kind == "exit": raise SystemExit(3)
    if kind == "raise": raise ConnectionError("refused")
    if kind == "compute": sum(each for each in range(10**6))
def meet(count):
    "Returns only once this many calls are waiting at the same time."
    waiting.append(1)
    while len(waiting) < count: time.sleep(0.01)
waiting = []

def add(a: int, b: int = 1, scale: int = 1, api_key: str = "", kind: Literal["sum", "list", "leak"] = "sum"):
    if kind == "leak": raise ValueError(f"{api_key} is refused")
    return (a + b) * scale if kind == "sum" else {"terms": [a, b], "mark": "é\\ud800"}
def plain(kind: str = "", count: int = 0):
    trouble(kind), meet(count)
    return os.getpid()
async def awaits(kind: str = ""):
    trouble(kind)
    return await asyncio.sleep(99 if kind == "wait" else 0, "done")

class Counter:
    def __init__(self, step=1): self._step = step
    def reset(self, name="", trouble_in="", kind="", noisy=False):
        self.name, self.total, self._trouble = name, 0, {trouble_in: kind}
        self._db = sqlite3.connect(":memory:")  # refuses any other thread
        note(f"reset {name}")
        if kind == "slow": time.sleep(0.3), note("opened")
        trouble(self._trouble.get("reset"))
        return f" Count, {os.getpid() if noisy else name}."
    def count(self, kind: str = "", count: int = 0):
        trouble(kind), meet(count)
        self.total += self._step
        return self.total
    def query(self): return self._db.execute("select 7").fetchone()[0]
    async def peek(self): return self.total
    def daemon(self):
        return f"{os.getpid()} {subprocess.Popen(['sleep', '99'], start_new_session=True).pid}"
    def respond(self, message):
        trouble(self._trouble.get("respond"))
        return None if message == "bye" else f"{message}?"
    async def get_reward(self):
        trouble(self._trouble.get("get_reward"))
        return self.total
    def close(self):
        note(f"close {self.name}")
        self.total = None
        trouble(self._trouble.get("close"))

def named(completions, environments):
    return [each.total + each.query() for each in environments]
def in_kwargs(completions, **kwargs):
    return [each.total for each in kwargs["environments"]]
def reads(messages, prompt, completions):
    pairs = zip(messages, prompt)
    return [{"score": len(each), "opened": each[0]["content"] == text != "Q"} for each, text in pairs]
"""
FUNCTIONS, METHODS = ("add", "plain", "awaits"), ("count", "query", "peek", "daemon")


@pytest.fixture
def pool_of(tmp_path, monkeypatch):
    """The toolbox is made by hand, which spares each test the import of transformers."""
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.3)
    (file := tmp_path / "code.py").write_text(CODE)
    schemas = [{"function": {"name": name}} for name in (*FUNCTIONS, *METHODS)]

    def make(*rewards, factory=True, **settings):
        config = config_with(
            environment__tools=[f"{file}:{name}" for name in FUNCTIONS],
            environment__factory=f"{file}:Counter" if factory else None,
            reward__functions=[f"{file}:{name}" for name in rewards],
            **settings,
        )
        toolbox = Toolbox(schemas, METHODS, True, True) if factory else Toolbox(schemas[:3])
        return stack.enter_context(EnvironmentPool(config, toolbox, stack.enter_context(RewardPool(config))))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def notes(tmp_path):
    return lambda: (tmp_path / "notes").read_text().splitlines() if (tmp_path / "notes").exists() else []
