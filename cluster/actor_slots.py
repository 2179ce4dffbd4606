"""One Ray actor that holds a worker, and what the driver knows of it."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cluster.nodes import Node

__all__ = ["ActorSlot", "TaskAttempt"]

_SECONDS_BETWEEN_HEARTBEATS = 5


@dataclass(frozen=True)
class TaskAttempt:
    """A task, and how many workers have failed while they were running it."""

    task: Any
    failures: int = 0


@dataclass(eq=False)
class ActorSlot:
    """A share of a node, and the actor that runs there now. An actor that fails is replaced in its slot.

    Attributes
    ----------
    node : Node
        The machine.
    slots_on_node : int
        The number of equal shares into which the node's cores and GPUs are divided.
    gpu : bool
        Whether the actor takes its share of the GPUs.
    failures : int
        How many actors have failed in this slot since one last finished a task.
    scheduled : bool
        Whether the actor has answered a heartbeat request, which shows that Ray has found room for it.
    suspected : bool
        Whether the actor may have died. It gets no new tasks until it next answers.
    dead : bool
        Whether a heartbeat request has failed, so that the actor will never answer.
    started_at : float
        When the actor was created, by `time.monotonic`.
    starting : ray.ObjectRef or None
        The call that builds the worker, until it has finished.
    running : dict
        The tasks in progress, by Ray's reference to their results.
    """

    node: Node
    slots_on_node: int
    gpu: bool
    failures: int = 0
    scheduled: bool = False
    suspected: bool = False
    dead: bool = False
    started_at: float = 0
    starting: Any = None
    running: dict[Any, TaskAttempt] = field(default_factory=dict)
    _actor: Any = None
    _heartbeat_request: Any = None
    _last_beat_count: int = -1
    _requested_at: float = 0
    _progressed_at: float = 0

    @property
    def cores(self) -> int:
        """How many threads the worker may use."""
        return max(1, self.node.cpus // self.slots_on_node)

    def start(self, build: Any, max_tasks: int) -> None:
        """Create a new actor, whose worker is what `build` returns, to run up to `max_tasks` at a time."""
        import ray

        host: Any = ray.remote(_host_class())
        self._actor = host.options(
            num_cpus=_resource_share(self.node.cpus, self.slots_on_node),
            num_gpus=_resource_share(self.node.gpus, self.slots_on_node) if self.gpu else 0,
            max_concurrency=max_tasks + 1,  # The extra thread answers heartbeat requests.
            scheduling_strategy=self.node.strategy,
        ).remote()
        self.starting = self._actor.start.remote(build)
        self._heartbeat_request = None
        self.scheduled = False
        self.suspected = False
        self.dead = False
        self.started_at = time.monotonic()

    def submit(self, attempt: TaskAttempt) -> None:
        """Start the actor on a task."""
        result = self._actor.run.remote(attempt.task)
        self.running[result] = attempt
        self._progressed_at = time.monotonic()

    def suspect(self) -> None:
        """Ask at once whether the actor is still alive, and give it no tasks until it answers."""
        self.suspected = True
        self._heartbeat_request = self._actor.pulse.remote()

    def poll(self) -> float:
        """Check the heartbeat without waiting, and return the seconds of work without a sign of progress."""
        now = time.monotonic()
        self._read_heartbeat(now)
        if self._heartbeat_request is None and now - self._requested_at > _SECONDS_BETWEEN_HEARTBEATS:
            self._heartbeat_request = self._actor.pulse.remote()
            self._requested_at = now
        has_work = self.running or self.starting is not None
        if not (self.scheduled and has_work):
            return 0
        # Progress since the last request would not have been seen yet, so that interval does not count.
        return max(now - self._progressed_at - _SECONDS_BETWEEN_HEARTBEATS, 0)

    def stop(self) -> list[TaskAttempt]:
        """Kill the actor, and return its unfinished tasks."""
        import ray

        ray.kill(self._actor)
        unfinished = list(self.running.values())
        self.running = {}
        return unfinished

    def _read_heartbeat(self, now: float) -> None:
        """Update what is known of the actor, if the answer to the last heartbeat request has arrived."""
        import ray

        request = self._heartbeat_request
        if request is None:
            return
        answered, _ = ray.wait([request], timeout=0)
        if not answered:
            return
        self._heartbeat_request = None
        try:
            beat_count = ray.get(request)
        except ray.exceptions.RayError:
            self.dead = True
            return
        if beat_count != self._last_beat_count or not self.scheduled:
            self.scheduled = True
            self._last_beat_count = beat_count
            self._progressed_at = now
        self.suspected = False


def _resource_share(units: int, slots: int) -> float:
    """Return how many of a node's CPUs or GPUs one of `slots` actors reserves.

    It is a whole number if there are enough units, and otherwise a fraction of one, in thousandths. Both are
    rounded down, so that the shares never add up to more than the node has.
    """
    if units >= slots:
        return units // slots
    slots_per_unit = math.ceil(slots / units)
    return (1000 // slots_per_unit) / 1000


def _host_class() -> type:
    """Return the class of the Ray actor that holds a worker.

    It is defined in a function so that it is pickled by value, and loading it imports nothing of skyembed's.
    """

    class Host:
        def start(self, build: Callable[[], Any]) -> None:
            self.worker = build()

        def run(self, task: Any) -> Any:
            return self.worker(task)

        def pulse(self) -> int:
            return getattr(sys.modules.get("cluster.pulse"), "beats", 0)

    return Host
