"""Checking workers and nodes, before a long job depends on them."""

import os
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from cluster.connection import connect
from cluster.nodes import Cluster, Node
from cluster.pool import worker_pool
from cluster.workers import Workers
from store.disk.layout import is_store, read_manifest
from store.messages.errors import UserError

__all__ = ["SHARED_STORAGE_ADVICE", "check_nodes", "check_workers", "require_stores"]

SHARED_STORAGE_ADVICE = "Put it on a file system that all nodes share, at the same path, or on S3."

_SECONDS_FOR_WORKERS = 120
_SECONDS_BETWEEN_POLLS = 0.05


class _Reporter:
    """A worker that only reports where it runs.

    It holds its task until all the `workers` have left a file in the `folder`, so that none gets two tasks.
    """

    def __init__(self, folder: str, workers: int, cores: int) -> None:
        self._folder = folder
        self._workers = workers
        self._cores = cores

    def __call__(self, task: int) -> dict[str, Any]:
        import ray

        Path(self._folder, str(task)).touch()
        deadline = time.monotonic() + _SECONDS_FOR_WORKERS
        while len(os.listdir(self._folder)) < self._workers and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_POLLS)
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
    with (
        tempfile.TemporaryDirectory() as folder,
        worker_pool(
            partial(_Reporter, folder, workers), Workers(workers), workers, tasks_per_worker=1
        ) as pool,
    ):
        reports = sorted(pool.run(range(1, workers + 1)), key=lambda report: report["worker"])
    if (started := len({report["pid"] for report in reports})) < workers:
        raise UserError(
            f"Only {started} of {workers} workers started within {_SECONDS_FOR_WORKERS} s. Lower --workers."
        )
    return reports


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
