"""A pool of Ray actors that follows the cluster's nodes, and outlives its workers."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from cluster.actor_slots import ActorSlot, Ticket
from cluster.nodes import Node
from cluster.shipping import with_our_packages
from cluster.workers import Workers
from store.messages.errors import DamageError, UserError, first_line, is_disk_full
from store.messages.log import log

__all__ = ["TASKS_PER_WORKER", "ActorPool"]

TASKS_PER_WORKER = 2
"""A worker reads and writes for one task while it computes for the other."""

_MOST_FAILURES = 3
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_FIND_ROOM = 45
_SECONDS_TO_TRY_A_NODE = 15
_KEPT = "Finished work is kept: run the command again"


class ActorPool:
    """A task is given up once it has seen three workers fail, and a seat after three failures in a row."""

    def __init__(
        self, build: Callable[[int], Any], workers: Workers, tasks: int, stall: float, depth: int
    ) -> None:
        self._build, self._workers, self._stall, self._depth = build, workers, stall, depth
        self._most = min(workers.asked or tasks, tasks)
        self._seats: list[ActorSlot] = []
        self._filled: set[str] = set()
        self._builders: dict[int, Any] = {}
        self._waiting: deque[Ticket] = deque()
        self._looked_at, self._manned_at = 0.0, time.monotonic()
        self._patience = _SECONDS_TO_FIND_ROOM if workers.cluster else stall

    def run(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield results as they finish. Tasks are drawn only as they are needed."""
        import ray

        fresh = map(Ticket, tasks)
        while True:
            if time.monotonic() - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
                self._look()
            self._hand_out(fresh)
            if not (self._waiting or any(seat.running for seat in self._seats)):
                return
            awaited = {ref: seat for seat in self._seats for ref in (seat.starting, *seat.running) if ref}
            if not awaited:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            for ref in ray.wait(list(awaited), timeout=_SECONDS_BETWEEN_LOOKS)[0]:
                seat = awaited[ref]
                try:
                    result = ray.get(ref)
                except ray.exceptions.RayError as error:
                    self._replace(seat, _blame(error))
                    continue
                if ref == seat.starting:
                    seat.starting = None
                else:
                    seat.failures = 0
                    del seat.running[ref]
                    yield result

    def close(self) -> None:
        """Kill the actors."""
        for seat in self._seats:
            seat.stop()

    def _hand_out(self, fresh: Iterator[Ticket]) -> None:
        """One ticket is always drawn ahead, so that an empty queue means that there are no more."""

        def draw() -> bool:
            if not self._waiting and (ticket := next(fresh, None)):
                self._waiting.append(ticket)
            return bool(self._waiting)

        for held in range(self._depth):
            for seat in self._seats:
                if seat.starting is None and not seat.doubted and len(seat.running) == held and draw():
                    seat.give(self._waiting.popleft())
        draw()

    def _look(self) -> None:
        self._looked_at = now = time.monotonic()
        self._fill(nodes := Node.alive(gpu=self._workers.gpus > 0))
        untried = [node for node in nodes if node.id not in self._filled and self._admits(node)]
        for seat in list(self._seats):
            if seat.quiet_for() > self._stall:
                self._replace(seat, f"got nowhere for {self._stall:g} s")
            elif seat.lost:
                self._replace(seat, "died")
            elif untried and not seat.placed and now - seat.started_at > _SECONDS_TO_TRY_A_NODE:
                self._seats.remove(seat)  # Another job holds its node.
                self._waiting.extendleft(seat.stop())
                self._manned_at = now
        if any(seat.placed for seat in self._seats):
            self._manned_at, self._patience = now, max(self._stall, _SECONDS_TO_FIND_ROOM)
        elif now - self._manned_at > self._patience:
            raise ChildProcessError(
                f"The cluster has had no room for a worker for {self._patience:g} s: its nodes are gone, or "
                f"other jobs hold them. {_KEPT}."
            )

    def _admits(self, node: Node) -> bool:
        return self._workers.cluster is None or self._workers.cluster.admits(node)

    def _fill(self, nodes: list[Node]) -> None:
        for node in nodes:
            room = self._most - len(self._seats)
            if room and node.id not in self._filled and self._admits(node):
                self._filled.add(node.id)
                among = min(self._workers.on(node, nodes), room)
                for _ in range(among):
                    self._start(ActorSlot(node, among, self._workers.gpus > 0))

    def _start(self, seat: ActorSlot) -> None:
        import ray

        if seat.cores not in self._builders:
            self._builders[seat.cores] = ray.put(with_our_packages(partial(self._build, seat.cores)))
        seat.start(self._builders[seat.cores], self._depth)
        self._seats.append(seat)

    def _replace(self, seat: ActorSlot, what: str) -> None:
        self._seats.remove(seat)
        tickets = [Ticket(ticket.task, ticket.failures + 1) for ticket in seat.stop()]
        seat.failures += 1
        retired = seat.failures >= _MOST_FAILURES
        if any(ticket.failures >= _MOST_FAILURES for ticket in tickets) or (retired and not self._seats):
            raise ChildProcessError(
                f"Workers keep failing. The last, on {seat.node.name}, {what}. {_KEPT}, with fewer --workers "
                "if they lack memory."
            )
        self._waiting.extendleft(tickets)
        # If the whole node has gone, its idle workers must not each cost these tasks a try.
        for other in self._seats:
            if other.node == seat.node:
                other.doubt()
        gone = seat.node not in Node.alive()
        log.warning(
            "A worker on %s %s. Its %d task(s) go to others.",
            *(seat.node.name, "went down with its node" if gone else what, len(tickets)),
        )
        if not (retired or gone):
            self._start(seat)


def _blame(error: Exception) -> str:
    """What befell a worker. An error that another worker would meet too is raised."""
    import ray

    if not isinstance(error, ray.exceptions.RayTaskError):
        return "ran out of memory" if isinstance(error, ray.exceptions.OutOfMemoryError) else "died"
    cause = error.cause
    if isinstance(cause, UserError | DamageError) or is_disk_full(cause):
        raise cause from error
    return f"failed ({type(cause).__name__}: {first_line(cause)})"
