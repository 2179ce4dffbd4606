"""Workers that take tasks from a queue: Ray actors, or one in this process."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any, Protocol

from cluster.local import cores, local_ray
from store.console import log

__all__ = ["Pool", "Worker", "with_our_packages", "worker_pool"]

# A worker holds two tasks, so that it reads and writes for one while it computes for the other.
_TASKS_PER_WORKER = 2


class Worker(Protocol):
    """What a pool runs. It is built once, from its share of the cores, and called from two threads."""

    def __call__(self, task: Any, /) -> Any:
        """Do one task."""

    def close(self) -> None:
        """Give up unfinished tasks and free what the worker holds."""


class Pool:
    """Hands each task to the next worker with room for it."""

    def __init__(self, submitters: list[Callable[[Any], Future]]) -> None:
        self._submitters = submitters

    def run(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield results as they finish. Tasks are drawn only as they are needed."""
        queue = iter(tasks)
        free = self._submitters * _TASKS_PER_WORKER
        running: dict[Future, Callable[[Any], Future]] = {}
        while True:
            running |= {
                submit(task): submit for submit, task in zip(free, islice(queue, len(free)), strict=False)
            }
            if not running:
                return
            finished = wait(running, return_when=FIRST_COMPLETED).done
            free = [running.pop(future) for future in finished]
            yield from (future.result() for future in finished)


@contextmanager
def worker_pool(build: Callable[[int], Worker], workers: int, gpus: int = 0) -> Iterator[Pool]:
    """Start `workers` workers, each made by `build(cores)`, sharing out the cores and `gpus` GPUs.

    A single worker runs in this process, which saves starting Ray.
    """
    if workers > 1:
        with _actors(build, workers, gpus) as pool:
            yield pool
        return
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(_TASKS_PER_WORKER))
        worker = build(cores())
        stack.callback(worker.close)
        yield Pool([lambda task: threads.submit(worker, task)])


@contextmanager
def _actors(build: Callable[[int], Worker], workers: int, gpus: int) -> Iterator[Pool]:
    log.info("Starting %d Ray workers.", workers)
    share = max(1, cores() // workers)
    # Rounded down, so that the shares of one GPU never add up to more than one.
    gpu_share = 1000 // -(-workers // gpus) / 1000 if gpus else 0
    with local_ray(cpus=share * workers, gpus=gpus):
        import ray

        host: Any = ray.remote(_host_class()).options(
            num_cpus=share, num_gpus=gpu_share, max_concurrency=_TASKS_PER_WORKER
        )
        actors = [host.remote() for _ in range(workers)]
        try:
            payload = ray.put(with_our_packages(partial(build, share)))
            ray.get([actor.start.remote(payload) for actor in actors])
            yield Pool([_submitter(actor) for actor in actors])
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
            raise ChildProcessError(
                "A worker died, perhaps for lack of memory. Finished work is kept: run the command "
                "again, with fewer --workers if this repeats."
            ) from error
        finally:
            for actor in actors:
                ray.kill(actor)


def _submitter(actor: Any) -> Callable[[Any], Future]:
    return lambda task: actor.run.remote(task).future()


def with_our_packages(work: Callable[[], Any]) -> Callable[[], Any]:
    """`work`, in a form that any Ray worker can run.

    Ray puts the driver's folder first on its workers' path, where a user's `store.py` or `cluster.py`
    would be taken for ours. What is made in a function travels by value, so it needs no import of ours,
    and can put the path right before anything does.
    """
    from ray import cloudpickle

    folders = [os.getcwd(), os.path.dirname(os.path.realpath(sys.argv[0]))]
    home, packed = os.path.expanduser("~"), cloudpickle.dumps(work)

    def run() -> Any:
        sys.path.sort(key=lambda entry: os.path.abspath(entry) in folders)
        os.environ["HOME"] = home  # Ray runs under a private one, and caches belong in the user's.
        return cloudpickle.loads(packed)()

    return run


def _host_class() -> type:
    """The actor that holds a worker. It too travels by value."""

    class Host:
        def start(self, build: Callable[[], Any]) -> None:
            self.worker = build()

        def run(self, task: Any) -> Any:
            return self.worker(task)

    return Host
