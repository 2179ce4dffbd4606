"""The runs that give a store's families their missing feature sets and vectors."""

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
from store.features.recipe import IMPORTED
from store.features.shards import DONE, FAILED
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["Run", "fill_gaps", "missing_runs"]


@dataclass(frozen=True)
class Run:
    """Arguments of `embed`, for so many objects."""

    arguments: dict[str, Any]
    objects: int
    in_memory: bool

    def __str__(self) -> str:
        if self.in_memory:
            return f"skyembed.embed(images, {', '.join(f'{k}={v!r}' for k, v in self.arguments.items())})"
        return command_line("embed run", self.arguments)

    def cost(self, families: Families) -> str:
        """The work and the download, in a sentence."""
        model, backbone = families.base.spec.recipe.model, self.arguments["backbone"]
        parameters, operations = cost_of(backbone, self.arguments.get("size", model.size))
        total = operations * model.views * self.objects
        # Two cores sustain about 0.1 TFLOP/s on these networks, and twice that with bf16 instructions.
        return (
            f"{backbone} on {self.objects:,} images: {total / 1e9:,.0f} GFLOP, or about "
            f"{max(total / 1e11 / 60, 1):,.0f} min on two CPU cores, and {parameters * 4 / 1e6:,.0f} MB of "
            "weights to download once"
        )

    def start(self, device: str) -> None:
        """Embed."""
        if self.in_memory:
            raise UserError(f"The store's images were given in memory. Pass them in again: {self}")
        embed(**self.arguments, device=device)


def _run(base: Features, target: Target, objects: pl.DataFrame, **arguments: Any) -> Run:
    root, labelled = base.root, objects["label"].count()
    only = not target.columns and target.unlabelled_as is None and labelled < len(objects)
    arguments = {"store": str(root), **arguments, **({"labelled_only": True} if only else {})}
    return Run(arguments, labelled if only else len(objects), read_manifest(root)["source"]["path"] is None)


def missing_runs(families: Families, target: Target) -> dict[str, list[Run]]:
    """By kind, the runs that would add its feature sets to every store, framed as the base is."""
    bases = [(base, with_vectors(base.root, [base])) for base in (families.base, *families.pooled)]

    def run(backbone: str, base: Features, objects: pl.DataFrame) -> Run:
        like, size = str(base.root / "features.zarr" / base.name), base.spec.recipe.model.size
        resized = {} if size_for(backbone, size) == size else {"size": size_for(backbone, size)}
        return _run(base, target, objects, backbone=backbone, like=like, **resized)

    return {
        kind: [run(name, *one) for name in names for one in bases]
        for kind, names in families.wanted().items()
    }


def fill_gaps(sets: Sequence[Features], target: Target, device: str, *, complete: bool) -> None:
    """Refuse a store's sets that have yet to embed objects that the first has, or else `complete` them.

    Leaving those objects out would quietly give a worse classifier than the base alone.
    """
    base, *others = sets
    objects = with_vectors(base.root, [base], target.columns)
    label = pl.col(target.columns[0] if target.columns else "label").cast(pl.String)
    needed = objects.filter(
        "done", (~label.is_in(list(target.drop))).fill_null(target.unlabelled_as is not None)
    )
    for features in others:
        records = features.records().filter(pl.col("state").is_in([DONE, FAILED]))
        gap = needed.filter(~pl.col("row").is_in(records["row"].implode()))["id"]
        if gap.is_empty():
            continue
        imported = features.spec.recipe.model.backbone == IMPORTED
        run = _run(base, target, objects, name=features.name)
        if not complete or imported:
            fix = f"`{features.resume_command()}`" if imported else f"`{run}`, or give --complete"
            raise UserError(
                f"The feature sets cover different objects: {features.name} lacks {len(gap):,} of the "
                f"{len(needed):,} that {base.name} learns from ({list_names(gap, 3)}). Run {fix}."
            )
        log.info("Embedding the %s objects that %s lacks.", f"{len(gap):,}", features.name)
        run.start(device)
