"""Workers that take tasks from a queue: Ray actors, or one in this process."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol

from cluster.actors import TASKS_PER_WORKER, ActorPool
from cluster.local import cores, local_ray
from cluster.pulse import stall_seconds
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
        """Give up unfinished tasks and free what the worker holds."""


class Pool(Protocol):
    """Hands each task to the next worker with room for it."""

    def run(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield results as they finish."""


class _InProcess:
    def __init__(self, threads: ThreadPoolExecutor, worker: Worker) -> None:
        self._threads, self._worker = threads, worker

    def run(self, tasks: Iterable[Any]) -> Iterator[Any]:
        started = (self._threads.submit(self._worker, task) for task in tasks)
        running: set[Future] = set()
        while running := running | set(islice(started, TASKS_PER_WORKER - len(running))):
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)


@contextmanager
def worker_pool(
    build: Callable[[int], Worker],
    workers: Workers,
    tasks: int,
    *,
    stall: float = 600,
    depth: int = TASKS_PER_WORKER,
) -> Iterator[Pool]:
    """Start workers for so many `tasks`, each made by `build(cores)` and holding `depth` of them at a time.

    A single worker on this machine runs in this process, unless more were asked for. An actor that goes
    `stall` seconds without a beat is replaced.
    """
    count, stall = max(min(workers.count, tasks), 1), stall_seconds(stall)
    with ExitStack() as stack:
        if workers.cluster is None and count <= 1 and (workers.asked or 1) == 1:
            threads = stack.enter_context(ThreadPoolExecutor(TASKS_PER_WORKER))
            yield _InProcess(threads, stack.enter_context(closing(build(cores()))))
            return
        log.info("Starting %d Ray worker%s.", count, "s" * (count > 1))
        if workers.cluster is None:
            stack.enter_context(local_ray(cpus=max(1, cores() // count) * count, gpus=workers.gpus))
            workers = replace(workers, asked=count)
        yield stack.enter_context(closing(ActorPool(build, workers, tasks, stall, depth)))
