"""Run as a script: an ordinary Ray cluster of two nodes, which prints its state for each line it reads."""

import json
import sys

import ray
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=2, include_dashboard=False, dashboard_agent_listen_port=0)
ray.init(cluster.address, log_to_driver=False)
for _ in sys.stdin:
    nodes = sum(node["Alive"] for node in ray.nodes())
    state = {"address": cluster.address, "nodes": nodes, "free": ray.available_resources().get("CPU", 0)}
    print(json.dumps(state), flush=True)
ray.shutdown()
cluster.shutdown()
