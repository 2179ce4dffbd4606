"""Workers that take tasks from a queue: Ray actors, or one in this process."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol

from cluster.actors import TASKS_PER_WORKER, ActorPool
from cluster.local import cores, local_ray
from cluster.pulse import DEFAULT_STALL_SECONDS, stall_seconds
from cluster.workers import Workers
from store.messages.log import log

__all__ = ["Pool", "Worker", "worker_pool"]


class Worker(Protocol):
    """What a pool runs. It is built once, from its share of the cores, and called from two threads.

    A task may be given out again if its worker fails, so doing one twice must do no harm.
    """

    def __call__(self, task: Any, /) -> Any:
        """Do one task."""

    def close(self) -> None:
        """Abandon unfinished tasks, and free what the worker holds."""


class Pool(Protocol):
    """Hands each task to the next worker with room for it."""

    def run(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield results as they finish."""


class _InProcessPool:
    """A pool of one worker, which runs its tasks on threads of this process."""

    def __init__(self, threads: ThreadPoolExecutor, worker: Worker) -> None:
        self._threads = threads
        self._worker = worker

    def run(self, tasks: Iterable[Any]) -> Iterator[Any]:
        remaining = iter(tasks)
        running: set[Future] = set()
        while True:
            for task in islice(remaining, TASKS_PER_WORKER - len(running)):
                running.add(self._threads.submit(self._worker, task))
            if not running:
                return
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for future in finished:
                yield future.result()


@contextmanager
def worker_pool(
    build: Callable[[int], Worker],
    workers: Workers,
    tasks: int,
    *,
    stall: float = DEFAULT_STALL_SECONDS,
    tasks_per_worker: int = TASKS_PER_WORKER,
) -> Iterator[Pool]:
    """Start workers, and yield the pool that gives them tasks.

    A single worker on this machine runs in this process, unless more were asked for. Any others are actors.

    Parameters
    ----------
    build : callable
        Takes the number of cores that a worker may use, and returns the worker.
    workers : Workers
        How many workers to start, and where.
    tasks : int
        How many tasks there will be. No more workers than that are started.
    stall : float
        An actor that goes this many seconds without a heartbeat is replaced. ``SKYEMBED_STALL_SECONDS``
        overrides it.
    tasks_per_worker : int
        How many tasks an actor runs at a time.
    """
    count = max(min(workers.count, tasks), 1)
    stall = stall_seconds(stall)
    with ExitStack() as stack:
        if workers.cluster is None and count <= 1 and (workers.requested or 1) == 1:
            threads = stack.enter_context(ThreadPoolExecutor(TASKS_PER_WORKER))
            worker = stack.enter_context(closing(build(cores())))
            yield _InProcessPool(threads, worker)
            return
        log.info("Starting %d Ray worker%s.", count, "s" if count > 1 else "")
        if workers.cluster is None:
            cores_per_worker = max(1, cores() // count)
            stack.enter_context(local_ray(cpus=cores_per_worker * count, gpus=workers.gpus))
            workers = replace(workers, requested=count)
        yield stack.enter_context(closing(ActorPool(build, workers, tasks, stall, tasks_per_worker)))
