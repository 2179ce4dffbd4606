"""One Ray actor that holds a worker, and what the driver knows of it."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cluster.nodes import Node

__all__ = ["ActorSlot", "Ticket"]

_SECONDS_BETWEEN_PULSES = 5


@dataclass(frozen=True)
class Ticket:
    """A task, and how many workers have failed while they held it."""

    task: Any
    failures: int = 0


@dataclass(eq=False)
class ActorSlot:
    """One of `among` equal shares of a node. `failures` counts its actors since one last finished a task.

    `starting` and the keys of `running` are Ray's references. An actor is `placed` once it has answered,
    `doubted` until it next does, and `lost` if it never will.
    """

    node: Node
    among: int
    gpu: bool
    failures: int = 0
    placed: bool = False
    doubted: bool = False
    lost: bool = False
    started_at: float = 0
    starting: Any = None
    running: dict[Any, Ticket] = field(default_factory=dict)
    _actor: Any = None
    _pulse: Any = None
    _beats: int = -1
    _asked_at: float = 0
    _moved_at: float = 0

    @property
    def cores(self) -> int:
        """Its worker's threads."""
        return max(1, self.node.cpus // self.among)

    def start(self, build: Any, depth: int) -> None:
        """Make a new actor, whose worker is what `build` returns."""
        import ray

        host: Any = ray.remote(_host_class())
        self._actor = host.options(
            num_cpus=_share(self.node.cpus, self.among),
            num_gpus=_share(self.node.gpus, self.among) if self.gpu else 0,
            max_concurrency=depth + 1,
            scheduling_strategy=self.node.strategy,
        ).remote()
        self.starting, self._pulse = self._actor.start.remote(build), None
        self.placed = self.doubted = self.lost = False
        self.started_at = time.monotonic()

    def give(self, ticket: Ticket) -> None:
        """Start on a task."""
        self.running[self._actor.run.remote(ticket.task)] = ticket
        self._moved_at = time.monotonic()

    def doubt(self) -> None:
        """Ask at once whether the actor is still there."""
        self.doubted, self._pulse = True, self._actor.pulse.remote()

    def quiet_for(self) -> float:
        """The seconds that it has had work and shown no sign of getting on. It never waits for the actor."""
        import ray

        now = time.monotonic()
        if self._pulse is not None and ray.wait([self._pulse], timeout=0)[0]:
            answer, self._pulse = self._pulse, None
            try:
                if (beats := ray.get(answer)) != self._beats or not self.placed:
                    self.placed, self._beats, self._moved_at = True, beats, now
                self.doubted = False
            except ray.exceptions.RayError:
                self.lost = True
        if self._pulse is None and now - self._asked_at > _SECONDS_BETWEEN_PULSES:
            self._pulse, self._asked_at = self._actor.pulse.remote(), now
        busy = self.placed and (self.running or self.starting is not None)
        return max(now - self._moved_at - _SECONDS_BETWEEN_PULSES, 0) if busy else 0

    def stop(self) -> list[Ticket]:
        """Kill the actor, and take back its tasks."""
        import ray

        ray.kill(self._actor)
        held, self.running = list(self.running.values()), {}
        return held


def _share(units: int, among: int) -> float:
    """Whole units if there are enough. Rounded down, so that the shares never add up to too much."""
    return units // among or 1000 // -(-among // units) / 1000


def _host_class() -> type:
    """Made in a function, so that it travels by value."""

    class Host:
        def start(self, build: Callable[[], Any]) -> None:
            self.worker = build()

        def run(self, task: Any) -> Any:
            return self.worker(task)

        def pulse(self) -> int:
            return getattr(sys.modules.get("cluster.pulse"), "beats", 0)

    return Host
