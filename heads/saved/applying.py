"""A head's table for the objects of a store, or for images that are embedded in passing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from embedder.models.names import Weights
from embedder.sources.options import (
    SourceOptions,
)
from heads.data.columns import from_dataset, from_store
from heads.data.labelled import Columns
from heads.data.leakage import training_sides
from heads.data.matching import matching_features
from heads.data.targets import Target, fingerprints, with_vectors
from heads.predictors.cascade import merged
from heads.saved.head import Head
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.spec import FeatureSpec
from store.messages.errors import UserError
from store.messages.log import log
from store.messages.progress import progress
from store.objects.labels import unify_spelling, with_labels
from store.objects.table import IDENTITY, find_columns, indices_of, kept_columns, read_objects

__all__ = ["on_dataset", "on_store"]


def _beside(objects: pl.DataFrame, predictions: pl.DataFrame, keep: Sequence[str]) -> pl.DataFrame:
    """A kept column that shares a prediction's name gets a suffix."""
    kept = [
        name
        for name in dict.fromkeys([*(["label"] if "label" in objects else []), *keep])
        if name not in IDENTITY
    ]
    renamed = [
        objects[name].alias(f"{name}_catalog" if name in (*predictions.columns, "split") else name)
        for name in kept
    ]
    return objects.select(IDENTITY).hstack(predictions).hstack(renamed)


def on_store(
    head: Head,
    folder: UPath,
    root: UPath,
    among: list[str] | None,
    keep: list[str],
    device: str,
    share: float | None,
) -> pl.DataFrame:
    """It reads `among` the feature sets named, or any that fit. `share` is that of a cascade."""

    def sets_of(specs: dict[str, FeatureSpec]) -> dict[str, Features]:
        return {
            n: matching_features(root, spec, n, f"The head {folder.name}", among, device)
            for n, spec in specs.items()
        }

    leader, sets = head.first_stage(share), sets_of(head.specs)
    leading = sets if leader is head else sets_of(leader.specs)
    target = head.target
    uid = read_manifest(root)["uid"]
    keep = kept_columns(root, keep)
    objects = with_labels(root, read_objects(root, [*keep, *target.columns]))
    if target.columns:  # The store's own labels are not what this head predicts.
        objects = objects.drop("label")
        if target.numeric:
            keep = [*(name for name in target.columns if name in objects), *keep]
        elif target.columns[0] in objects:
            objects = objects.with_columns(
                label=unify_spelling(objects[target.columns[0]], pl.Series(head.card["classes"]))
            )
    rows, tables, first = [], [], next(iter(leading.values()))
    # Features that are computed from images have a progress bar of their own.
    reads_images = any(features.reads_images for features in leading.values())
    with nullcontext(int) if reads_images else progress("Predicting", first.rows) as advance:
        for found, columns in from_store(leading, leader.specs):
            rows.append(found)
            tables.append(leader.predictor.table(columns))
            advance(len(found))
    first.check_coverage(sum(map(len, rows)), len(objects))
    every = np.concatenate(rows)

    def second(places: np.ndarray) -> Iterator[tuple[np.ndarray, Columns]]:
        return (
            (np.searchsorted(every, found), columns)
            for found, columns in from_store(sets, head.specs, every[places])
        )

    table = _beside(objects[every], _followed(head, pl.concat(tables), share, second), keep)
    if uid not in head.card["stores"]:
        if "label" not in table or table["label"].is_null().all():
            return table.drop("label", strict=False)
        return table.with_columns(_sides_elsewhere(table, every, list(sets.values())))
    if _is_stale(root, list(sets.values()), target, head.card["stores"][uid]):
        log.warning("Labels or labelled images have changed since %s was fitted. Fit it again.", folder.name)
    return table.join(head.sides.filter(store=uid).drop("store"), on="id", how="left", maintain_order="left")


def _sides_elsewhere(table: pl.DataFrame, rows: np.ndarray, sets: list[Features]) -> pl.Series:
    """In another store, only a fine-tuned backbone knows its objects again."""
    sides = pl.repeat(None, len(table), dtype=pl.String, eager=True).alias("split")
    if not (seen := [own for features in sets if (own := features.trained_on()) is not None]):
        return sides
    labelled = (
        table.select(*IDENTITY, "label", row=rows, store=pl.lit(read_manifest(sets[0].root)["uid"]))
        .with_row_index()
        .drop_nulls("label")
        .join(sets[0].done(["pixel_hash"]), on="row")
    )
    return sides.scatter(labelled["index"], training_sides(labelled, pl.concat(seen, how="vertical_relaxed")))


def _is_stale(root: UPath, sets: list[Features], target: Target, before: list[str]) -> bool:
    try:
        return fingerprints(with_vectors(root, sets, target.columns), target) != before
    except UserError:  # What it was fitted on is no longer there at all.
        return True


def on_dataset(
    head: Head,
    folder: UPath,
    dataset: Any,
    options: SourceOptions,
    keep: list[str],
    backbone: Weights,
    device: str,
    share: float | None,
) -> pl.DataFrame:
    """Nothing is kept."""
    read = partial(
        from_dataset,
        owner=f"the head {folder.name}",
        dataset=dataset,
        options=options,
        backbone=backbone,
        device=device,
    )
    first, listed, tables = head.first_stage(share), [], []
    for objects, columns in read(first.specs):
        keep = find_columns(keep, objects.columns, "--keep")
        listed.append(objects)
        tables.append(first.predictor.table(columns))
    objects = pl.concat(listed, how="diagonal_relaxed")

    def second(places: np.ndarray) -> Iterator[tuple[np.ndarray, Columns]]:
        for found, columns in read(head.specs, ids=objects["id"].gather(places)):
            yield indices_of(found["id"], objects["id"]).to_numpy(), columns

    table = _beside(objects, _followed(head, pl.concat(tables), share, second), keep)
    return table.drop("label") if "label" in table and table["label"].is_null().all() else table


def _followed(
    head: Head,
    table: pl.DataFrame,
    share: float | None,
    read: Callable[[np.ndarray], Iterator[tuple[np.ndarray, Columns]]],
) -> pl.DataFrame:
    """In a cascade, answer again where the probe is unsure. `read` gives the columns at those places."""
    if share is None or head.cascade is None:
        return table
    unsure = np.flatnonzero(head.cascade.unsure(table, share))
    found = [
        (places, head.predictor.table(columns)) for places, columns in (read(unsure) if len(unsure) else ())
    ]
    places, tables = zip((unsure[:0], table.clear()), *found, strict=True)
    return merged(table, np.concatenate(places), pl.concat(tables))
