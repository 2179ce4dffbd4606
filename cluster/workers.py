"""How many workers a job gets, and where they run."""

import math
from dataclasses import dataclass

from cluster.nodes import Cluster, Node
from store.messages.errors import check_range

__all__ = ["Workers", "check_worker_count"]

_MAX_WORKERS = 1024


@dataclass(frozen=True)
class Workers:
    """The workers of a job.

    Attributes
    ----------
    requested : int or None
        The number that the user asked for. By default there is one for each GPU, or else for each machine.
    gpus : int
        How many GPUs the workers share. It is 0 for work on CPUs.
    cluster : Cluster or None
        The cluster that they run on, or None for this machine.
    """

    requested: int | None = None
    gpus: int = 0
    cluster: Cluster | None = None

    def __post_init__(self) -> None:
        check_worker_count(self.requested)

    @property
    def count(self) -> int:
        """The number of workers. On a cluster, the default changes as nodes join and leave."""
        if self.requested:
            return self.requested
        if self.cluster is None:
            return self.gpus or 1
        nodes = Node.alive(gpu=self.gpus > 0)
        return max(sum(map(self._default_count_on, nodes)), 1)

    def count_on(self, node: Node, nodes: list[Node]) -> int:
        """Return how many of the workers run on `node`, when they are spread over `nodes`. It rounds up."""
        default_total = sum(map(self._default_count_on, nodes))
        total = self.requested or default_total
        return math.ceil(total * self._default_count_on(node) / default_total)

    def _default_count_on(self, node: Node) -> int:
        return node.gpus if self.gpus else 1


def check_worker_count(count: int | None) -> None:
    """Refuse a value of `--workers` that is out of range. None stands for the default."""
    if count is not None:
        check_range("--workers", count, 1, _MAX_WORKERS)
