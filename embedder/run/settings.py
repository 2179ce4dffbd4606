"""How a run is carried out."""

from dataclasses import dataclass

from cluster.workers import Workers
from embedder.inference.additions import Additions
from embedder.inference.hardware import Hardware
from embedder.run.parts import ShardSelection

__all__ = ["RunSettings"]


@dataclass(frozen=True)
class RunSettings:
    """How a run is carried out, and what it adds to the recipe of each feature set.

    Attributes
    ----------
    additions : Additions
        What is made of each image besides one picture.
    hardware : Hardware
        The device, precision and batch size of each worker.
    workers : Workers
        How many workers there are, and where they run.
    part : ShardSelection
        The shards that this run is responsible for.
    labelled_only : bool
        Whether unlabelled objects are left pending.
    renew : bool
        Whether rows whose images are now read differently are embedded again.
    thumbnails : bool
        Whether the store begins to keep a small picture of each array.
    dry_run : bool
        Whether the cost is only estimated, and nothing is written.
    float_precision_given : bool
        Whether the user chose fp32, bf16 or fp16, which conflicts with an int8 recipe.
    """

    additions: Additions
    hardware: Hardware
    workers: Workers
    part: ShardSelection
    labelled_only: bool
    renew: bool
    thumbnails: bool
    dry_run: bool
    float_precision_given: bool
