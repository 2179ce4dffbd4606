"""The hardware and the workers of a job, on this machine or on a cluster."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from cluster.connection import connect
from cluster.nodes import Cluster, Node
from cluster.workers import Workers
from embedder.inference.hardware import Hardware, choose_hardware
from store.messages.errors import UserError

__all__ = ["Placement", "choose_placement", "connect_and_place"]

Placement = tuple[Hardware, Workers]


@contextmanager
def connect_and_place(
    ray: str | None, workers: int | None, precision: str, options: MutableMapping[str, Any]
) -> Iterator[Placement]:
    """Join the cluster at `ray`, if any. There `device` is the workers', and is taken out of `options`."""
    with connect(ray) as cluster:
        device = options.get("device") if cluster is None else options.pop("device", None)
        yield choose_placement(cluster, workers, device or "auto", precision)


def choose_placement(
    cluster: Cluster | None, workers: int | None, device: str, precision: str = "auto"
) -> Placement:
    """On a cluster, one of the nodes that will work settles `auto`: the driver may have no GPU."""
    Workers(workers)
    if cluster is None:
        hardware = choose_hardware(device, precision)
        if (workers or 1) > 1 and hardware.device.startswith("cuda:"):
            raise UserError(
                "Workers share out all visible GPUs. Use --device cuda, and set CUDA_VISIBLE_DEVICES."
            )
        return hardware, Workers(workers, hardware.gpus)
    if (device := device.lower()) not in ("auto", "cpu", "cuda"):
        raise UserError(f"With --ray, --device is auto, cpu or cuda, and not {device}.")
    if device == "cuda" and not cluster.nodes(gpu=True):
        raise UserError(
            "The cluster has no GPU. Ask for some where it is launched, as with --gpus, or use --device cpu."
        )
    gpus = 0 if device == "cpu" else sum(node.gpus for node in Node.alive(gpu=True))
    hardware = cluster.ask(partial(choose_hardware, "cuda" if gpus else "cpu", precision), gpu=gpus > 0)
    return hardware, Workers(workers, gpus, cluster)
