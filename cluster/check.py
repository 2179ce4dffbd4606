"""Checking workers and nodes, before a long job depends on them."""

import os
from functools import partial
from typing import Any

from cluster.connection import connect
from cluster.nodes import Cluster, Node
from cluster.pool import worker_pool
from cluster.workers import Workers
from store.disk.layout import is_store, read_manifest
from store.messages.errors import UserError

__all__ = ["SHARED_STORAGE_ADVICE", "check_nodes", "check_workers", "require_stores"]

SHARED_STORAGE_ADVICE = "Put it on a file system that all nodes share, at the same path, or on S3."


class _Reporter:
    """A worker that only reports where it runs."""

    def __init__(self, cores: int) -> None:
        self._cores = cores

    def __call__(self, task: int) -> dict[str, Any]:
        import ray

        address = ray.util.get_node_ip_address()
        return {"worker": task, "address": address, "pid": os.getpid(), "cores": self._cores}

    def close(self) -> None:
        """Do nothing, because this worker holds no resources."""


def check_workers(workers: int = 2) -> list[dict[str, Any]]:
    """Start Ray workers as a job would, and return each one's address, process and share of the cores."""
    if workers < 2:
        raise UserError(
            "One worker runs without Ray, so there is nothing to check. Give --workers 2 or more."
        )
    with worker_pool(_Reporter, Workers(workers), workers, tasks_per_worker=1) as pool:
        return sorted(pool.run(range(1, workers + 1)), key=lambda report: report["worker"])


def check_nodes(address: str) -> list[dict[str, Any]]:
    """Join a cluster as a job would, and return what each node offers."""
    with connect(address):
        return [{"node": node.name, "cpus": node.cpus, "gpus": node.gpus} for node in Node.alive()]


def require_stores(cluster: Cluster | None, roots: list[Any]) -> None:
    """Refuse a cluster with a node that does not see the same stores at `roots` as this process."""
    if cluster is not None:
        probes = {f"the store {root}": partial(_store_identity, root) for root in roots}
        cluster.require(probes, SHARED_STORAGE_ADVICE)


def _store_identity(root: Any) -> str:
    """Return words that tell the store at `root` from any other store at the same path."""
    if not is_store(root):
        return "missing"
    return f"store {read_manifest(root)['uid'][:8]}"
