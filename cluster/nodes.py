"""A cluster's nodes, and whether each of them sees what the driver sees."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from cluster.shipping import version_probe, with_our_packages
from store.messages.errors import UserError, first_line, list_names
from store.messages.log import log

__all__ = ["Cluster", "Node"]

_SECONDS_TO_CHECK = 120
_SECONDS_FOR_NODES = 30


@dataclass(frozen=True)
class Node:
    """A machine that is alive, with what it offers."""

    id: str
    name: str
    cpus: int
    gpus: int

    @classmethod
    def alive(cls, *, gpu: bool = False) -> list[Self]:
        """Those that can take a worker."""
        import ray

        nodes = [
            cls(n["NodeID"], n["NodeName"], *(int(n["Resources"].get(key, 0)) for key in ("CPU", "GPU")))
            for n in ray.nodes()
            if n["Alive"]
        ]
        return [node for node in nodes if node.cpus and (node.gpus or not gpu)]

    @property
    def strategy(self) -> Any:
        """Ray's way of saying that something must run here."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return NodeAffinitySchedulingStrategy(self.id, soft=False)

    def start(self, work: Callable[[], Any], gpus: float = 0) -> Any:
        """Ray's reference to what `work` returns here."""
        import ray

        task: Any = ray.remote(with_our_packages(work))
        return task.options(num_cpus=0, num_gpus=gpus, scheduling_strategy=self.strategy).remote()


class Cluster:
    """The Ray that this process is connected to."""

    def __init__(self) -> None:
        self._probes: dict[str, tuple[Callable[[], Any], Any]] = {}
        self._asked: dict[str, dict[str, Any]] = {}
        self._problems: dict[str, str | None] = {}
        if not self.nodes():
            raise UserError("The cluster has no node with a CPU to work on. Add one with `ray start`.")
        self.require({"skyembed's version": version_probe()}, "Install the same one on every node.")

    def nodes(self, *, gpu: bool = False) -> list[Node]:
        """Those that can take a worker. If there are none, they get a moment to join."""
        deadline = time.monotonic() + _SECONDS_FOR_NODES
        while not (nodes := Node.alive(gpu=gpu)) and time.monotonic() < deadline:
            time.sleep(1)
        return nodes

    def require(self, probes: Mapping[str, Callable[[], Any]], fix: str) -> None:
        """Refuse to go on unless each probe answers on every node as it does here, and ask later nodes."""
        import ray

        self._probes |= {what: (probe, probe()) for what, probe in probes.items()}
        self._problems.clear()
        asked = {node: {what: node.start(probe) for what, probe in probes.items()} for node in Node.alive()}
        answers = [answer for own in asked.values() for answer in own.values()]
        ray.wait(answers, num_returns=len(answers), timeout=_SECONDS_TO_CHECK)
        self._problems = {node.id: self._problem(own) for node, own in asked.items()}
        if wrong := [node for node in Node.alive() if self._problems.get(node.id)]:
            names = list_names(dict.fromkeys(node.name for node in wrong), 5)
            raise UserError(f"On {len(wrong)} node(s) ({names}), {self._problems[wrong[0].id]}. {fix}")

    def admits(self, node: Node) -> bool:
        """Whether a node has passed the checks. One that has joined since is asked, without waiting."""
        import ray

        if node.id not in self._problems:
            if node.id not in self._asked:
                self._asked[node.id] = {what: node.start(own[0]) for what, own in self._probes.items()}
            answers = list(self._asked[node.id].values())
            if ray.wait(answers, num_returns=len(answers), timeout=0)[1]:
                return False
            self._problems[node.id] = problem = self._problem(self._asked.pop(node.id))
            if problem:
                log.warning("Leaving out the new node %s: %s.", node.name, problem)
            else:
                log.info("The node %s has joined.", node.name)
        return self._problems[node.id] is None

    def ask(self, work: Callable[[], Any], *, gpu: bool) -> Any:
        """What `work` returns on a worker's node."""
        import ray

        node = self.nodes(gpu=gpu)[0]
        try:
            return ray.get(node.start(work, gpus=int(gpu)), timeout=_SECONDS_TO_CHECK)
        except ray.exceptions.GetTimeoutError:
            raise UserError(f"The node {node.name} does not answer. Is another job using it?") from None
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error

    def _problem(self, answers: dict[str, Any]) -> str | None:
        import ray

        for what, answer in answers.items():
            try:
                found, expected = ray.get(answer, timeout=0), self._probes[what][1]
            except ray.exceptions.GetTimeoutError:
                return f"looking at {what} takes over {_SECONDS_TO_CHECK} s"
            except ray.exceptions.RayError as error:
                cause = first_line(getattr(error, "cause", error))
                return f"{what} cannot be reached ({cause})"
            if found != expected:
                return f"{what} is {found}, and here it is {expected}"
        return None
