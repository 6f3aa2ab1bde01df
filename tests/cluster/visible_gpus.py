"""Prints the CUDA_VISIBLE_DEVICES of two workers on a Ray that is told of two GPUs."""

import os
import shutil

from rltui_engine.cluster.connection import connect
from rltui_engine.cluster.guards import guard_environment, make_scratch_folder
from rltui_engine.config.schema import Config

if __name__ == "__main__":
    guard_environment(embedded=True)
    scratch = make_scratch_folder()
    with connect("local", 2, 2, scratch, scratch):
        import ray

        from rltui_engine.cluster.actors import Actors

        actors = Actors(Config().replace({"cluster.device": "cuda", "cluster.workers": 2}))
        actors.create("unused")
        asked = [
            each.__ray_call__.remote(lambda _: os.environ["CUDA_VISIBLE_DEVICES"]) for each in actors.handles
        ]
        print(sorted(ray.get(asked)))
    shutil.rmtree(scratch, ignore_errors=True)
