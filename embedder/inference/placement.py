"""The hardware and the workers of a job, on this machine or on a cluster."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from cluster.connection import connect
from cluster.nodes import Cluster, Node
from cluster.workers import Workers, check_worker_count
from embedder.inference.hardware import Hardware, choose_hardware
from store.messages.errors import UserError

__all__ = ["Placement", "choose_placement", "connect_and_place"]

Placement = tuple[Hardware, Workers]


@contextmanager
def connect_and_place(
    ray: str | None, workers: int | None, precision: str, options: MutableMapping[str, Any]
) -> Iterator[Placement]:
    """Join the cluster at the address `ray`, if there is one, and yield the job's hardware and workers.

    On a cluster, the `device` in `options` is meant for the workers and not for this process, so it is
    removed from `options`.
    """
    with connect(ray) as cluster:
        device = options.get("device") if cluster is None else options.pop("device", None)
        yield choose_placement(cluster, workers, device or "auto", precision)


def choose_placement(
    cluster: Cluster | None, workers: int | None, device: str, precision: str = "auto"
) -> Placement:
    """Return the hardware and the workers for a job, on `cluster` or else on this machine."""
    check_worker_count(workers)
    if cluster is None:
        return _place_locally(workers, device, precision)
    return _place_on_cluster(cluster, workers, device.lower(), precision)


def _place_locally(workers: int | None, device: str, precision: str) -> Placement:
    hardware = choose_hardware(device, precision)
    if (workers or 1) > 1 and hardware.device.startswith("cuda:"):
        raise UserError(
            "Workers share out all visible GPUs. Use --device cuda, and set CUDA_VISIBLE_DEVICES."
        )
    return hardware, Workers(workers, hardware.gpus)


def _place_on_cluster(cluster: Cluster, workers: int | None, device: str, precision: str) -> Placement:
    if device not in ("auto", "cpu", "cuda"):
        raise UserError(f"With --ray, --device is auto, cpu or cuda, and not {device}.")
    if device == "cuda" and not cluster.nodes(gpu=True):
        raise UserError(
            "The cluster has no GPU. Ask for some where it is launched, as with --gpus, or use --device cpu."
        )
    gpus = 0 if device == "cpu" else sum(node.gpus for node in Node.alive(gpu=True))
    # The precision is chosen on one of the nodes that will do the work, because the driver may have no GPU.
    choose_on_node = partial(choose_hardware, "cuda" if gpus else "cpu", precision)
    hardware = cluster.run_on_node(choose_on_node, gpu=gpus > 0)
    return hardware, Workers(workers, gpus, cluster)
