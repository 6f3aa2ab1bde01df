"""How long 64 episodes wait in all if each makes three tool calls that take a second. No model takes part.

Usage: python -m benchmarks.slow_tools
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from rltui_engine.config.schema import Config
from rltui_engine.environments.pool import EnvironmentPool
from rltui_engine.environments.toolbox import read_toolbox
from rltui_engine.samples import Prompt

EPISODES, CALLS, TARGET_SECONDS = 64, 3, 6
CODE = '''
import asyncio, time
async def awaits():
    """Waits."""
    return await asyncio.sleep(1, "done")
def sleeps():
    """Waits."""
    return time.sleep(1) or "done"
class Room:
    def reset(self): pass
    def rests(self):
        """Waits."""
        return time.sleep(1) or "done"
'''


async def measure(settings: dict) -> float:
    async def episode() -> None:
        async with pool.session(Prompt([], "Q")) as session:
            await session.reset()
            for _ in range(CALLS):
                assert await session.call(*pool.toolbox.names, {}) == ("done", None)

    config = Config().replace(settings)
    with EnvironmentPool(config, read_toolbox(config)) as pool:
        start = time.monotonic()
        await asyncio.gather(*(episode() for _ in range(EPISODES)))
        return time.monotonic() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "waiting.py")).write_text(CODE)
        results = {
            "An `async` function": asyncio.run(measure({"environment.tools": [f"{file}:awaits"]})),
            "A plain function": asyncio.run(measure({"environment.tools": [f"{file}:sleeps"]})),
            "An environment's plain method": asyncio.run(measure({"environment.factory": f"{file}:Room"})),
        }
    for name, seconds in results.items():
        print(f"| {name} | {seconds:.1f} |")
    return max(results.values()) >= TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
