"""A trial of the workers, before a long job depends on them."""

import os
from typing import Any

from cluster.pool import worker_pool
from store.errors import UserError

__all__ = ["check_workers"]


class _Reporter:
    def __init__(self, cores: int) -> None:
        self._cores = cores

    def __call__(self, task: int) -> dict[str, Any]:
        import ray

        address = ray.util.get_node_ip_address()
        return {"worker": task, "address": address, "pid": os.getpid(), "cores": self._cores}

    def close(self) -> None:
        """Nothing is held."""


def check_workers(workers: int = 2) -> list[dict[str, Any]]:
    """Start Ray workers as a job would, and return each one's address, process and share of the cores."""
    if workers < 2:
        raise UserError(
            "One worker runs without Ray, so there is nothing to check. Give --workers 2 or more."
        )
    with worker_pool(_Reporter, workers) as pool:
        return sorted(pool.run(range(1, workers + 1)), key=lambda report: report["worker"])
