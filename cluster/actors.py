"""A pool of Ray actors that replaces failed workers, and adapts as nodes join and leave the cluster."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from cluster.actor_slots import ActorSlot, TaskAttempt
from cluster.nodes import Node
from cluster.shipping import with_our_packages
from cluster.workers import Workers
from store.messages.errors import DamageError, OutageError, UserError, first_line, is_disk_full
from store.messages.log import log

__all__ = ["TASKS_PER_WORKER", "ActorPool"]

TASKS_PER_WORKER = 2
"""A worker reads and writes for one task while it computes for the other."""

_MAX_FAILURES = 3
_SECONDS_BETWEEN_CHECKS = 1
# How long a job waits for its first worker on a cluster that has no free resources.
_SECONDS_TO_FIND_ROOM = 45
# How long an actor waits to be scheduled on its node, if there is an unused node to try instead.
_SECONDS_TO_TRY_A_NODE = 15
_RESUME_ADVICE = "Finished work is kept: run the command again"


class ActorPool:
    """Runs tasks on Ray actors, and retries the tasks of any actor that dies, raises an error or stalls.

    The job fails once three workers have failed on the same task. A slot is abandoned after three failures
    in a row. The parameters are those of `worker_pool`.
    """

    def __init__(
        self, build: Callable[[int], Any], workers: Workers, tasks: int, stall: float, tasks_per_worker: int
    ) -> None:
        self._build = build
        self._workers = workers
        self._stall_seconds = stall
        self._tasks_per_worker = tasks_per_worker
        self._max_slots = min(workers.requested or tasks, tasks)
        self._slots: list[ActorSlot] = []
        self._used_node_ids: set[str] = set()
        # `build` may hold a whole network, so it is put in Ray's object store once for each number of cores.
        self._builders_by_cores: dict[int, Any] = {}
        self._queue: deque[TaskAttempt] = deque()
        self._checked_at = 0.0
        self._had_worker_at = time.monotonic()
        self._max_seconds_without_worker = _SECONDS_TO_FIND_ROOM if workers.cluster else stall

    def run(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield results as they finish. Tasks are drawn from `tasks` only as they are needed."""
        import ray

        new_tasks = map(TaskAttempt, tasks)
        while True:
            if time.monotonic() - self._checked_at >= _SECONDS_BETWEEN_CHECKS:
                self._check_cluster()
            self._assign_tasks(new_tasks)
            if not (self._queue or any(slot.running for slot in self._slots)):
                return
            slots_by_call = self._pending_calls()
            if not slots_by_call:
                time.sleep(_SECONDS_BETWEEN_CHECKS)
            finished, _ = ray.wait(list(slots_by_call), timeout=_SECONDS_BETWEEN_CHECKS)
            for call in finished:
                slot = slots_by_call[call]
                try:
                    result = ray.get(call)
                except ray.exceptions.RayError as error:
                    self._replace_actor(slot, _describe_failure(error))
                    continue
                if call == slot.starting:
                    slot.starting = None
                else:
                    slot.failures = 0
                    del slot.running[call]
                    yield result

    def close(self) -> None:
        """Kill the actors."""
        for slot in self._slots:
            slot.stop()

    def _pending_calls(self) -> dict[Any, ActorSlot]:
        """Return Ray's reference to every unfinished task or start-up, each with its slot."""
        slots_by_call = {}
        for slot in self._slots:
            if slot.starting is not None:
                slots_by_call[slot.starting] = slot
            for call in slot.running:
                slots_by_call[call] = slot
        return slots_by_call

    def _assign_tasks(self, new_tasks: Iterator[TaskAttempt]) -> None:
        """Give tasks to the actors that have room. Every actor gets its first before any gets a second."""
        for load in range(self._tasks_per_worker):
            for slot in self._slots:
                is_ready = slot.starting is None and not slot.suspected
                if is_ready and len(slot.running) == load and self._refill_queue(new_tasks):
                    slot.submit(self._queue.popleft())
        # One task is always drawn ahead, so that an empty queue means that there are no more.
        self._refill_queue(new_tasks)

    def _refill_queue(self, new_tasks: Iterator[TaskAttempt]) -> bool:
        """Draw a new task if the queue is empty, and return whether a task is now waiting."""
        if not self._queue:
            self._queue.extend(islice(new_tasks, 1))
        return bool(self._queue)

    def _check_cluster(self) -> None:
        """Start actors on new nodes, replace dead and stalled ones, and give up if none can be scheduled."""
        now = time.monotonic()
        self._checked_at = now
        nodes = Node.alive(gpu=self._workers.gpus > 0)
        self._start_on_unused_nodes(nodes)
        spare_nodes = [node for node in nodes if self._is_unused_and_admitted(node)]
        for slot in list(self._slots):
            if slot.poll() > self._stall_seconds:
                self._replace_actor(slot, f"got nowhere for {self._stall_seconds:g} s")
            elif slot.dead:
                self._replace_actor(slot, "died")
            elif spare_nodes and not slot.scheduled and now - slot.started_at > _SECONDS_TO_TRY_A_NODE:
                # Another job holds this node. Dropping the slot lets the next check try a spare one.
                self._slots.remove(slot)
                self._queue.extendleft(slot.stop())
                self._had_worker_at = now

        if any(slot.scheduled for slot in self._slots):
            self._had_worker_at = now
            # Once work has begun, it is worth waiting longer for nodes to come back.
            self._max_seconds_without_worker = max(self._stall_seconds, _SECONDS_TO_FIND_ROOM)
        elif now - self._had_worker_at > self._max_seconds_without_worker:
            raise ChildProcessError(
                f"The cluster has had no room for a worker for {self._max_seconds_without_worker:g} s: its "
                f"nodes are gone, or other jobs hold them. {_RESUME_ADVICE}."
            )

    def _is_unused_and_admitted(self, node: Node) -> bool:
        """Return whether a node has had no actor of this pool yet, and has passed the cluster's checks."""
        if node.id in self._used_node_ids:
            return False
        return self._workers.cluster is None or self._workers.cluster.admits(node)

    def _start_on_unused_nodes(self, nodes: list[Node]) -> None:
        for node in nodes:
            free_slots = self._max_slots - len(self._slots)
            if free_slots and self._is_unused_and_admitted(node):
                self._used_node_ids.add(node.id)
                slots_on_node = min(self._workers.count_on(node, nodes), free_slots)
                for _ in range(slots_on_node):
                    self._start_actor(ActorSlot(node, slots_on_node, gpu=self._workers.gpus > 0))

    def _start_actor(self, slot: ActorSlot) -> None:
        import ray

        if slot.cores not in self._builders_by_cores:
            build = with_our_packages(partial(self._build, slot.cores))
            self._builders_by_cores[slot.cores] = ray.put(build)
        slot.start(self._builders_by_cores[slot.cores], self._tasks_per_worker)
        self._slots.append(slot)

    def _replace_actor(self, slot: ActorSlot, what_happened: str) -> None:
        """Kill a failed actor, queue its tasks again, and start another unless its slot is abandoned."""
        self._slots.remove(slot)
        retries = [TaskAttempt(attempt.task, attempt.failures + 1) for attempt in slot.stop()]
        slot.failures += 1
        slot_is_exhausted = slot.failures >= _MAX_FAILURES
        task_is_exhausted = any(attempt.failures >= _MAX_FAILURES for attempt in retries)
        if task_is_exhausted or (slot_is_exhausted and not self._slots):
            raise ChildProcessError(
                f"Workers keep failing. The last, on {slot.node.name}, {what_happened}. {_RESUME_ADVICE}, "
                "with fewer --workers if they lack memory."
            )
        self._queue.extendleft(retries)
        # If the whole node has gone, its idle workers must not each use up one of these tasks' retries.
        for other in self._slots:
            if other.node == slot.node:
                other.suspect()
        node_is_gone = slot.node not in Node.alive()
        if node_is_gone:
            what_happened = "went down with its node"
        log.warning(
            "A worker on %s %s. Its %d task(s) go to others.", slot.node.name, what_happened, len(retries)
        )
        if not (slot_is_exhausted or node_is_gone):
            self._start_actor(slot)


def _describe_failure(error: Exception) -> str:
    """Return what happened to a worker, in words. An error that a retry would only repeat is raised."""
    import ray

    if not isinstance(error, ray.exceptions.RayTaskError):
        return "ran out of memory" if isinstance(error, ray.exceptions.OutOfMemoryError) else "died"
    cause = error.cause
    if isinstance(cause, UserError | DamageError | OutageError) or is_disk_full(cause):
        raise cause from error
    return f"failed ({type(cause).__name__}: {first_line(cause)})"
