"""How many workers a job gets, and where they run."""

from dataclasses import dataclass

from cluster.nodes import Cluster, Node
from store.messages.errors import check_range

__all__ = ["Workers"]


@dataclass(frozen=True)
class Workers:
    """They run on a `cluster`, or on this machine, and share `gpus` GPUs.

    Unless a number is `asked` for, there is one for each GPU, or else for each machine.
    """

    asked: int | None = None
    gpus: int = 0
    cluster: Cluster | None = None

    def __post_init__(self) -> None:
        if self.asked is not None:
            check_range("--workers", self.asked, 1, 1024)

    @property
    def count(self) -> int:
        """As things stand now."""
        if self.cluster is None:
            return self.asked or self.gpus or 1
        return self.asked or max(sum(map(self._weight, Node.alive(gpu=self.gpus > 0))), 1)

    def on(self, node: Node, nodes: list[Node]) -> int:
        """How many one of the `nodes` takes."""
        whole = sum(map(self._weight, nodes))
        return -(-self._weight(node) * (self.asked or whole) // whole)

    def _weight(self, node: Node) -> int:
        return node.gpus if self.gpus else 1
