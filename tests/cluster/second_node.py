"""Joins a cluster as one more node. `ray start` refuses to on loopback."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    address, folder = sys.argv[1:]
    parameters = RayParams(
        gcs_address=address,
        temp_dir=folder,
        num_cpus=1,
        resources={"TPU": 0},
        object_store_memory=100 << 20,
        node_manager_port=0,
        dashboard_agent_listen_port=0,
        include_log_monitor=False,
    )
    node = Node(parameters, head=False, spawn_reaper=False)
    print("joined", flush=True)
    signal.pause()
