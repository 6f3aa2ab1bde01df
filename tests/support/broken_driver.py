"""The real driver with short time limits, and workers of the class that BROKEN_WORKER names."""

import functools
import os
import runpy

from rltui_engine.cluster import ray_group
from rltui_engine.cluster.monitor import Timeouts
from rltui_engine.runs.trial import STAGES

name = os.environ["BROKEN_WORKER"]
ray_group.RayGroup = functools.partial(
    ray_group.RayGroup,
    worker_class=f"tests.support.broken_workers:{name}",
    timeouts={"NeverJoins": Timeouts(probe=3), "SamplerHangs": Timeouts(stall=3)}.get(name, Timeouts()),
)
if name == "SamplerHangs":
    STAGES["generate"] = STAGES["generate"]._replace(seconds=4)
runpy.run_module("rltui_engine.driver", run_name="__main__")
