"""A cluster's nodes, and whether each of them sees what the driver sees."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from cluster.shipping import version_probe, with_our_packages
from store.messages.errors import UserError, first_line, list_names
from store.messages.log import log

__all__ = ["Cluster", "Node"]

# How long a node may take to answer a probe.
_SECONDS_TO_CHECK = 120
# How long a cluster without any usable node is given for one to join.
_SECONDS_FOR_NODES = 30


@dataclass(frozen=True)
class Node:
    """A machine of the cluster that is alive.

    Attributes
    ----------
    id : str
        Ray's identifier for the node.
    name : str
        What messages call the node.
    cpus, gpus : int
        The resources that the node offers, whether or not they are in use.
    """

    id: str
    name: str
    cpus: int
    gpus: int

    @classmethod
    def alive(cls, *, gpu: bool = False) -> list[Self]:
        """Return the nodes that can take a worker. With `gpu`, return only those that have a GPU."""
        import ray

        nodes = []
        for entry in ray.nodes():
            if not entry["Alive"]:
                continue
            cpus = int(entry["Resources"].get("CPU", 0))
            gpus = int(entry["Resources"].get("GPU", 0))
            if cpus and (gpus or not gpu):
                nodes.append(cls(entry["NodeID"], entry["NodeName"], cpus, gpus))
        return nodes

    @property
    def strategy(self) -> Any:
        """The Ray scheduling strategy that pins a task or an actor to this node."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return NodeAffinitySchedulingStrategy(self.id, soft=False)

    def start(self, work: Callable[[], Any], gpus: float = 0) -> Any:
        """Start `work` on this node, and return Ray's reference to its result."""
        import ray

        task: Any = ray.remote(with_our_packages(work))
        return task.options(num_cpus=0, num_gpus=gpus, scheduling_strategy=self.strategy).remote()


class Cluster:
    """The Ray cluster that this process is connected to.

    It checks nodes with probes. A probe is a function without arguments, such as one that reports a store's
    identity, and a node passes if the probe returns the same there as in this process.
    """

    def __init__(self) -> None:
        # These two are keyed by a description of what is probed.
        self._probes: dict[str, Callable[[], Any]] = {}
        self._expected: dict[str, Any] = {}
        # These two are keyed by node id. A node whose problem is None has passed.
        self._pending_answers: dict[str, dict[str, Any]] = {}
        self._problems: dict[str, str | None] = {}
        if not self.nodes():
            raise UserError("The cluster has no node with a CPU to work on. Add one with `ray start`.")
        self.require({"skyembed's version": version_probe()}, "Install the same one on every node.")

    def nodes(self, *, gpu: bool = False) -> list[Node]:
        """Return the nodes that can take a worker. If there are none, wait a while for one to join."""
        deadline = time.monotonic() + _SECONDS_FOR_NODES
        nodes = Node.alive(gpu=gpu)
        while not nodes and time.monotonic() < deadline:
            time.sleep(1)
            nodes = Node.alive(gpu=gpu)
        return nodes

    def require(self, probes: Mapping[str, Callable[[], Any]], fix: str) -> None:
        """Raise an error that ends in the advice `fix`, unless every node passes the probes.

        Each key of `probes` says what is probed, for that message. Nodes that join later are probed too.
        """
        import ray

        self._expected |= {what: probe() for what, probe in probes.items()}
        self._probes.update(probes)
        self._problems.clear()
        answers_by_node = {node: _start_probes(node, probes) for node in Node.alive()}
        all_answers = [answer for answers in answers_by_node.values() for answer in answers.values()]
        ray.wait(all_answers, num_returns=len(all_answers), timeout=_SECONDS_TO_CHECK)
        self._problems = {node.id: self._first_problem(answers) for node, answers in answers_by_node.items()}
        if failing := [node for node in Node.alive() if self._problems.get(node.id)]:
            names = list_names(dict.fromkeys(node.name for node in failing), 5)
            raise UserError(f"On {len(failing)} node(s) ({names}), {self._problems[failing[0].id]}. {fix}")

    def admits(self, node: Node) -> bool:
        """Return whether a node has passed every probe.

        A node that has just joined is probed without waiting, so the result is False until it has answered.
        """
        import ray

        if node.id in self._problems:
            return self._problems[node.id] is None
        if node.id not in self._pending_answers:
            self._pending_answers[node.id] = _start_probes(node, self._probes)
        answers = list(self._pending_answers[node.id].values())
        _, unanswered = ray.wait(answers, num_returns=len(answers), timeout=0)
        if unanswered:
            return False
        problem = self._first_problem(self._pending_answers.pop(node.id))
        self._problems[node.id] = problem
        if problem:
            log.warning("Leaving out the new node %s: %s.", node.name, problem)
        else:
            log.info("The node %s has joined.", node.name)
        return problem is None

    def run_on_node(self, work: Callable[[], Any], *, gpu: bool) -> Any:
        """Run `work` on a node that can take a worker, with one GPU if `gpu`, and return its result."""
        import ray

        node = self.nodes(gpu=gpu)[0]
        try:
            return ray.get(node.start(work, gpus=int(gpu)), timeout=_SECONDS_TO_CHECK)
        except ray.exceptions.GetTimeoutError:
            raise UserError(f"The node {node.name} does not answer. Is another job using it?") from None
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error

    def _first_problem(self, answers: dict[str, Any]) -> str | None:
        """Return what is wrong with one node's answers to the probes, or None if all are as expected."""
        import ray

        for what, answer in answers.items():
            try:
                actual = ray.get(answer, timeout=0)
            except ray.exceptions.GetTimeoutError:
                return f"looking at {what} takes over {_SECONDS_TO_CHECK} s"
            except ray.exceptions.RayError as error:
                cause = first_line(getattr(error, "cause", error))
                return f"{what} cannot be reached ({cause})"
            if actual != self._expected[what]:
                return f"{what} is {actual}, and here it is {self._expected[what]}"
        return None


def _start_probes(node: Node, probes: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Start every probe on a node, and return Ray's references to the answers."""
    return {what: node.start(probe) for what, probe in probes.items()}
