"""Applying a head to the objects of a store, or to images that are embedded on demand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from embedder.models.names import Weights
from embedder.sources.options import SourceOptions
from heads.data.columns import from_dataset, from_store
from heads.data.labelled import Columns
from heads.data.leakage import training_sides
from heads.data.matching import matching_features
from heads.predictors.cascade import merged
from heads.saved.head import Head
from heads.saved.held_out import OUT_OF_FOLD, recognise, with_held_out
from heads.saved.staleness import staleness
from store.disk.layout import read_manifest
from store.features.base import Features
from store.features.measured_objects import MeasuredObjects
from store.features.spec import FeatureSpec
from store.messages.log import log
from store.messages.progress import progress
from store.objects.labels import unify_spelling, with_labels
from store.objects.table import IDENTITY, find_columns, indices_of

__all__ = ["on_dataset", "on_store"]

_ColumnReader = Callable[[np.ndarray], Iterator[tuple[np.ndarray, Columns]]]
"""Takes indices into a table of predictions, and yields blocks of those indices with the objects' columns."""


def on_store(
    head: Head,
    folder: UPath,
    root: UPath,
    among: list[str] | None,
    keep: list[str],
    device: str,
    share: float | None,
) -> pl.DataFrame:
    """Return the predictions of the head in `folder` for the objects of the store `root`.

    `among` names the feature sets that may be read, and None allows any that matches. `keep` names columns of
    the catalogue to copy. A `share` asks for a cascade, in which the fine-tuned model reads about that share.
    """

    def matching_sets(specs: dict[str, FeatureSpec]) -> dict[str, Features]:
        return {
            name: matching_features(root, spec, name, f"The head {folder.name}", among, device)
            for name, spec in specs.items()
        }

    first_stage = head.first_stage(share)
    sets = matching_sets(head.specs)
    first_stage_sets = sets if first_stage is head else matching_sets(first_stage.specs)
    store_id = read_manifest(root)["uid"]
    measured = MeasuredObjects(root, next(iter(sets.values())).name)
    objects, keep = _objects_with_truth(head, root, measured, measured.kept_columns(keep))
    rows, predictions = _predict_from_store(first_stage, first_stage_sets, len(objects))

    def read_for_second_stage(indices: np.ndarray) -> Iterator[tuple[np.ndarray, Columns]]:
        for block_rows, columns in from_store(sets, head.specs, rows[indices]):
            yield np.searchsorted(rows, block_rows), columns

    predictions = _with_second_stage(head, predictions, share, read_for_second_stage)
    is_fitted_here = store_id in head.card["stores"]
    objects = objects[rows]
    if not is_fitted_here:
        hashes = next(iter(sets.values())).done(["pixel_hash"])
        objects = objects.with_columns(hashes["pixel_hash"].gather(np.searchsorted(hashes["row"], rows)))
    elif warning := staleness(root, folder.name, head.card):
        log.warning("%s", warning)
    table = _with_object_columns(head, folder.name, objects, predictions, keep, store_id)

    if is_fitted_here or "split" in table:
        return table
    if "label" not in table or table["label"].is_null().all():
        return table.drop("label", strict=False)
    return table.with_columns(_sides_in_another_store(table, rows, list(sets.values())))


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
    """Return the predictions of the head in `folder` for a dataset, whose vectors are not saved anywhere.

    `keep` and `share` are as for `on_store`.
    """
    embed = partial(
        from_dataset,
        owner=f"the head {folder.name}",
        dataset=dataset,
        options=options,
        backbone=backbone,
        device=device,
    )
    first_stage = head.first_stage(share)
    object_blocks = []
    prediction_blocks = []
    for block, columns in embed(first_stage.specs):
        keep = find_columns(keep, block.columns, "--keep")
        object_blocks.append(block)
        prediction_blocks.append(first_stage.predictor.table(columns))
    objects = pl.concat(object_blocks, how="diagonal_relaxed")

    def read_for_second_stage(indices: np.ndarray) -> Iterator[tuple[np.ndarray, Columns]]:
        for block, columns in embed(head.specs, ids=objects["id"].gather(indices)):
            yield indices_of(block["id"], objects["id"]).to_numpy(), columns

    predictions = _with_second_stage(head, pl.concat(prediction_blocks), share, read_for_second_stage)
    table = _with_object_columns(head, folder.name, objects, predictions, keep, None)
    if "label" in table and table["label"].is_null().all():
        return table.drop("label")
    return table


def _objects_with_truth(
    head: Head, root: UPath, measured: MeasuredObjects, keep: list[str]
) -> tuple[pl.DataFrame, list[str]]:
    """Return a store's objects with the true values of what a head predicts, and the columns to copy.

    True classes are in `label`. A regressor's targets keep their names, and are added to `keep`.
    """
    target = head.target
    objects = with_labels(root, measured.read([*keep, *target.catalog_columns]))
    if not target.columns:
        return objects, keep
    objects = objects.drop("label")  # The store's labels are not what this head predicts.
    present = [name for name in target.catalog_columns if name in objects]
    if target.numeric:
        return objects, [*present, *keep]
    if present:
        labels = unify_spelling(objects[present[0]], pl.Series(head.card["classes"]))
        objects = objects.with_columns(label=labels)
    return objects, keep


def _predict_from_store(
    head: Head, sets: dict[str, Features], objects: int
) -> tuple[np.ndarray, pl.DataFrame]:
    """Return the row numbers that have vectors, and their predictions. The store has so many `objects`."""
    first_set = next(iter(sets.values()))
    # Features that are computed from images have a progress bar of their own.
    reads_images = any(features.reads_images for features in sets.values())
    bar = nullcontext(lambda amount: None) if reads_images else progress("Predicting", first_set.rows)
    row_blocks = []
    prediction_blocks = []
    with bar as advance:
        for rows, columns in from_store(sets, head.specs):
            row_blocks.append(rows)
            prediction_blocks.append(head.predictor.table(columns))
            advance(len(rows))
    first_set.warn_if_outdated()
    first_set.check_coverage(sum(map(len, row_blocks)), objects)
    return np.concatenate(row_blocks), pl.concat(prediction_blocks)


def _with_second_stage(
    head: Head, predictions: pl.DataFrame, share: float | None, read: _ColumnReader
) -> pl.DataFrame:
    """In a cascade, replace the probe's uncertain `predictions` with those of the fine-tuned model."""
    if share is None or head.cascade is None:
        return predictions
    unsure = np.flatnonzero(head.cascade.unsure(predictions, share))
    # An empty first block gives the types, in case there is no other.
    index_blocks = [unsure[:0]]
    prediction_blocks = [predictions.clear()]
    if len(unsure):
        for indices, columns in read(unsure):
            index_blocks.append(indices)
            prediction_blocks.append(head.predictor.table(columns))
    return merged(predictions, np.concatenate(index_blocks), pl.concat(prediction_blocks))


def _with_object_columns(
    head: Head,
    name: str,
    objects: pl.DataFrame,
    predictions: pl.DataFrame,
    keep: Sequence[str],
    store_id: str | None,
) -> pl.DataFrame:
    """Return the objects' ids and positions, then their predictions, then their labels and kept columns.

    A kept column whose name the predictions also use gets the suffix `_catalog`. Last comes `split`, in a
    store that the head `name` was fitted on, or wherever a final head meets its labelled objects.
    """
    if head.cross_fit is not None:
        predictions = with_held_out(head, predictions, objects, store_id)
        sides = predictions["split"]
    else:
        sides = head.sides["split"].gather(recognise(head, head.sides, objects, store_id))
    _report_sides(name, sides)
    wanted = ["label", *keep] if "label" in objects else keep
    reserved = {*predictions.columns, "split"}
    kept = [
        objects[column].alias(f"{column}_catalog" if column in reserved else column)
        for column in dict.fromkeys(wanted)
        if column not in IDENTITY
    ]
    if store_id in head.card["stores"] or (head.cross_fit is not None and sides.count()):
        kept.append(sides)
    return objects.select(IDENTITY).hstack(predictions.drop("split", strict=False)).hstack(kept)


def _report_sides(name: str, sides: pl.Series) -> None:
    """Say how many of the objects the head `name` has trained on."""
    if trained_on := int((sides == "train").sum()):
        log.info(
            "The head %s trained on %s of these %s objects, so its predictions for them mostly repeat their "
            "labels. A head that is fitted with --final predicts every labelled object out of fold.",
            name,
            f"{trained_on:,}",
            f"{len(sides):,}",
        )
    if out_of_fold := int((sides == OUT_OF_FOLD).sum()):
        log.info("The predictions for %s labelled objects are out of fold.", f"{out_of_fold:,}")


def _sides_in_another_store(table: pl.DataFrame, rows: np.ndarray, sets: list[Features]) -> pl.Series:
    """Return the column `split` for a store that the head was not fitted on.

    Only a fine-tuned backbone records enough to recognise its objects there. Without one, the column is null.
    """
    sides = pl.repeat(None, len(table), dtype=pl.String, eager=True).alias("split")
    records = (features.trained_on() for features in sets)
    finetuned_on = [record for record in records if record is not None]
    if not finetuned_on:
        return sides
    labelled = (
        table.select(*IDENTITY, "label", row=rows, store=pl.lit(read_manifest(sets[0].root)["uid"]))
        .with_row_index()
        .drop_nulls("label")
        .join(sets[0].done(["pixel_hash"]), on="row")
    )
    labelled_sides = training_sides(labelled, pl.concat(finetuned_on, how="vertical_relaxed"))
    return sides.scatter(labelled["index"], labelled_sides)
