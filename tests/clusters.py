"""A real Ray cluster on loopback, whose nodes can be added and killed. Each node is a run of this program."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from lookonce_workers import cluster

# Ray takes 20 s by default to miss a node.
_QUICK_TO_NOTICE = {
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}
_STORE_BYTES = 200 << 20


class Node:
    def __init__(self, *arguments, hidden=None):
        command = [sys.executable, "-m", __name__, *map(str, arguments)]
        if hidden:
            command = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden, *command]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = psutil.Popen(command, cwd=Path(__file__).parents[1], start_new_session=True, **pipes)

    def ask(self, question=None):
        if question:
            print(question, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def actors(self, kind=""):
        found = []
        for process in self.process.children(recursive=True):
            with suppress(psutil.Error):
                title = " ".join(process.cmdline())
                found += [process] if title.startswith(f"ray::{kind}") and "IDLE" not in title else []
        return [process for process in found if kind or "Agent" not in process.name()]

    def kill(self):
        """All of it at once, as when a spot machine is taken away."""
        processes = [self.process, *self.process.children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                with suppress(psutil.Error):
                    process.send_signal(number)
        self.process.communicate()


class Cluster:
    """Its head has no CPUs, and so gets no work."""

    def __init__(self):
        self._head, self.nodes = Node("head"), []
        self.address, self._folder = self._head.ask()

    def add(self, cpus=1, gpus=0, hidden=None, wait=True):
        """The node doesn't see what is in a `hidden` folder."""
        self.nodes.append(Node(self.address, self._folder, cpus, gpus, hidden=hidden))
        if wait:
            self.nodes[-1].ask()
        return self.nodes[-1]

    def kill(self, node):
        self.nodes.remove(node)
        node.kill()

    def demand(self):
        """The resources that an autoscaler would be asked for, by the status that it reads."""
        return self._head.ask("demand")

    def close(self):
        for node in list(self.nodes):
            self.kill(node)
        self._head.process.communicate()


@contextmanager
def ray_cluster():
    """While it lasts, the variables keep any command that joins it on loopback too."""
    with patch.dict(os.environ, cluster._ALWAYS | cluster._PRIVATE | {"RAY_AUTH_MODE": "token"}):
        started = Cluster()
        try:
            yield started
        finally:
            started.close()


def _serve_as_head():
    with cluster.ray_session(num_cpus=0, object_store_memory=_STORE_BYTES, _system_config=_QUICK_TO_NOTICE):
        import ray
        from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply

        node = ray._private.worker.global_worker.node
        print(json.dumps([node.gcs_address, node.get_temp_dir_path()]), flush=True)
        for _ in sys.stdin:
            reply = ray._private.worker.global_worker.gcs_client.get_cluster_resource_state()
            groups = GetClusterResourceStateReply.FromString(
                reply
            ).cluster_resource_state.pending_gang_resource_requests
            print(json.dumps([dict(each.resources_bundle) for group in groups for each in group.requests]), flush=True)


def _serve_as_worker(address, folder, cpus, gpus):
    assert os.environ.items() >= (cluster._ALWAYS | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}).items()
    from ray._private.node import Node as RayNode
    from ray._private.parameter import RayParams

    ports = dict.fromkeys(["node_manager_port", "min_worker_port", "max_worker_port"], 0)
    # Left to choose, two nodes that start together take the same names.
    sockets = {f"{name}_socket_name": f"{folder}/{name}-{os.getpid()}" for name in ("raylet", "plasma_store")}
    sizes = {"num_cpus": int(cpus), "num_gpus": int(gpus), "object_store_memory": _STORE_BYTES}
    quiet = {"include_log_monitor": False, "dashboard_agent_listen_port": None}
    node = RayNode(RayParams(gcs_address=address, **quiet, **ports, **sockets, **sizes))
    print(json.dumps(node.node_id), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve_as_head() if sys.argv[1] == "head" else _serve_as_worker(*sys.argv[1:])
