"""The embedding runs that add a family's missing feature sets, or the objects that its sets lack."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from embedder.embed import embed
from embedder.models.lineage import cost_of, size_for
from heads.data.targets import Target, with_vectors
from heads.saved.provenance import command_line
from heads.uegmc.families.finding import Families
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.shards import DONE, FAILED
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["EmbedRun", "ensure_same_objects", "missing_runs"]

# Two cores sustain about 0.1 TFLOP/s on these networks, and twice that with bf16 instructions.
_FLOPS_ON_TWO_CORES = 1e11
_BYTES_PER_WEIGHT = 4


@dataclass(frozen=True)
class EmbedRun:
    """A call of `embed` that can be started, or shown to the user as a command with `str`.

    Attributes
    ----------
    arguments : dict
        The keyword arguments of `embed`.
    object_count : int
        The number of objects that the run would embed.
    in_memory : bool
        Whether the store's images were given as arrays, so that only the user can start the run.
    """

    arguments: dict[str, Any]
    object_count: int
    in_memory: bool

    def __str__(self) -> str:
        if self.in_memory:
            keywords = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
            return f"skyembed.embed(images, {keywords})"
        return command_line("embed run", self.arguments)

    def describe_cost(self, families: Families) -> str:
        """Return a sentence that gives the run's computation, its time and the size of its download."""
        model = families.base.spec.recipe.model
        backbone = self.arguments["backbone"]
        parameters, flop_per_view = cost_of(backbone, self.arguments.get("size", model.size))
        flop = flop_per_view * model.views * families.base.spec.views_per_picture * self.object_count
        minutes = max(flop / _FLOPS_ON_TWO_CORES / 60, 1)
        megabytes = parameters * _BYTES_PER_WEIGHT / 1e6
        return (
            f"{backbone} on {self.object_count:,} images: {flop / 1e9:,.0f} GFLOP, or about "
            f"{minutes:,.0f} min on two CPU cores, and {megabytes:,.0f} MB of weights to download once"
        )

    def start(self, device: str) -> None:
        """Embed the objects, and return when that is done."""
        if self.in_memory:
            raise UserError(f"The store's images were given in memory. Pass them in again: {self}")
        embed(**self.arguments, device=device)


def missing_runs(families: Families, target: Target) -> dict[str, list[EmbedRun]]:
    """Return, for each kind without a family, the runs that would add its feature sets to every store."""
    bases = [(base, with_vectors(base.root, [base])) for base in (families.base, *families.pooled)]
    runs: dict[str, list[EmbedRun]] = {}
    for kind, backbones in families.missing_backbones().items():
        runs[kind] = []
        for backbone in backbones:
            runs[kind] += [_run_like_base(backbone, base, target, objects) for base, objects in bases]
    return runs


def ensure_same_objects(
    feature_sets: Sequence[Features], target: Target, device: str, *, complete: bool
) -> None:
    """Make sure that one store's feature sets hold every object that the first, the base, learns from.

    Missing objects are embedded if `complete` is true, and are refused otherwise. Leaving them out would
    quietly give a worse classifier than the base alone.
    """
    base, *others = feature_sets
    objects = with_vectors(base.root, [base], target.columns)
    label = pl.col(target.columns[0] if target.columns else "label").cast(pl.String)
    is_dropped = label.is_in(list(target.drop))
    uses_unlabelled = target.unlabelled_as is not None
    needed = objects.filter("done", (~is_dropped).fill_null(uses_unlabelled))
    for features in others:
        attempted = features.records().filter(pl.col("state").is_in([DONE, FAILED]))
        missing = needed.filter(~pl.col("row").is_in(attempted["row"].implode()))["id"]
        if missing.is_empty():
            continue
        is_imported = features.spec.recipe.is_imported
        run = _run_in_store(base, target, objects, name=features.name)
        if not complete or is_imported:
            fix = f"`{features.resume_command()}`" if is_imported else f"`{run}`, or give --complete"
            raise UserError(
                f"The feature sets cover different objects: {features.name} lacks {len(missing):,} of the "
                f"{len(needed):,} that {base.name} learns from ({list_names(missing, 3)}). Run {fix}."
            )
        log.info("Embedding the %s objects that %s lacks.", f"{len(missing):,}", features.name)
        run.start(device)


def _run_like_base(backbone: str, base: Features, target: Target, objects: pl.DataFrame) -> EmbedRun:
    """Return the run that embeds with another backbone, on the base's pictures or the nearest size."""
    arguments: dict[str, Any] = {"backbone": backbone, "like": str(base.root / "features.zarr" / base.name)}
    base_size = base.spec.recipe.model.size
    size = size_for(backbone, base_size)
    if size != base_size:
        arguments["size"] = size
    return _run_in_store(base, target, objects, **arguments)


def _run_in_store(base: Features, target: Target, objects: pl.DataFrame, **arguments: Any) -> EmbedRun:
    """Return a run in the base's store, which embeds only the labelled objects if the fit needs no others."""
    arguments = {"store": str(base.root), **arguments}
    count = len(objects)
    labelled = objects["label"].count()
    if not target.columns and target.unlabelled_as is None and labelled < count:
        arguments["labelled_only"] = True
        count = labelled
    in_memory = read_manifest(base.root)["source"]["path"] is None
    return EmbedRun(arguments, count, in_memory)
