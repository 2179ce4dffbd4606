"""`predict`: apply a head to a store, or to new images."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl
from upath import UPath

from embedder.sources.flags import Flags, SourceFlags
from heads.classifier import Columns
from heads.kinds.base import Input
from heads.labelled import fingerprint, usable
from heads.saving import Head, find_head, load_head
from store.console import commas, log, progress
from store.errors import UserError, some
from store.features import FeatureSet, FeatureSpec, feature_names, open_features
from store.labels import with_labels
from store.layout import Location, locate, manifest
from store.objects import IDENTITY, read_objects
from store.tables import check_out, tidy_positions, write_table

if TYPE_CHECKING:
    from torch import nn

__all__ = ["predict"]


def predict(
    head: Location,
    *,
    store: Location | None = None,
    dataset: Any = None,
    features: str | None = None,
    out: Location | None = None,
    sort: str | None = None,
    ascending: bool = False,
    top: int | None = None,
    keep: Sequence[str] = (),
    backbone: "str | os.PathLike[str] | nn.Module | None" = None,
    device: str = "auto",
    **source: Unpack[SourceFlags],
) -> pl.DataFrame:
    """Predictions for the objects of `store`, or for `dataset`, which is embedded by the head's recipe.

    `head` is a name in the store, or a head's folder. `sort` puts the highest values of a column first,
    `top` keeps so many rows, and `keep` copies columns of the objects table.
    """
    check_out(out)
    flags = Flags.checked(source)
    if top is not None and top < 1:
        raise UserError(f"--top must be at least 1, not {top}.")
    if dataset is None and (given := flags.given(list(vars(flags)))):
        raise UserError(f"--{min(given).replace('_', '-')} goes with --dataset. A store is already embedded.")
    folder = find_head(head, store)
    loaded, keep = load_head(folder), commas(keep) or []
    if dataset is None:
        table = _on_store(loaded, folder, _store_for(folder, store), features, keep)
    else:
        table = _on_dataset(loaded, folder, dataset, flags, keep, backbone, device)
    if sort is not None:
        _check_columns(table, [sort], "--sort")
        descending = not ascending and table[sort].dtype != pl.String
        table = table.sort(sort, descending=descending, nulls_last=True, maintain_order=True)
    table = tidy_positions(table).head(top or len(table))
    if out is not None:
        write_table(table, out)
    return table


def _check_columns(table: pl.DataFrame, names: Sequence[str], flag: str) -> None:
    if missing := [name for name in names if name not in table]:
        raise UserError(f"There is no column {some(missing)}. Choose {flag} from: {some(table.columns, 40)}.")


def _store_for(folder: UPath, store: Location | None) -> UPath:
    """A head given by its path is applied to the store that it lies in, if no other is at hand."""
    try:
        return locate(store)
    except UserError:
        if (
            store is None
            and (folder.parent.parent / "store.json").exists()
            and not any(UPath().glob("*.store"))
        ):
            return locate(folder.parent.parent)
        raise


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


def _split_up(spec: FeatureSpec, number: int, joined: np.ndarray) -> Columns:
    edges = np.cumsum(list(spec.columns.values()))[:-1]
    return {
        Input(number, name): part for name, part in zip(spec.columns, np.hsplit(joined, edges), strict=True)
    }


def _on_store(head: Head, folder: UPath, root: UPath, features: str | None, keep: list[str]) -> pl.DataFrame:
    spec = head.specs[0]
    feature_set = _fitting(root, features, spec, head.card["features"][0]["name"], folder)
    objects = with_labels(root, read_objects(root, keep))
    if set(keep) - set(objects.columns):
        _check_columns(read_objects(root), keep, "--keep")
    rows, tables = [], []
    with progress("Predicting", feature_set.rows) as advance:
        for found, joined in _gathered(feature_set.blocks(list(spec.columns))):
            rows.append(found)
            tables.append(head.predictor.table(_split_up(spec, 0, joined)))
            advance(len(found))
    feature_set.check_coverage(sum(map(len, rows)), len(objects))
    table = _beside(objects[np.concatenate(rows)], pl.concat(tables), keep)
    if manifest(root)["uid"] != head.card["store"]["uid"]:
        labelled = table["label"].null_count() < len(table)
        return table.with_columns(split=pl.lit(None, pl.String)) if labelled else table.drop("label")
    if fingerprint(usable(root, [feature_set])) != head.card["store"]["fingerprint"]:
        log.warning("Labels or labelled images have changed since %s was fitted. Fit it again.", folder.name)
    return table.join(head.sides, on="id", how="left", maintain_order="left")


def _gathered(blocks: Iterator[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Join small shards, whose overhead would outweigh their arithmetic."""
    waiting: list[tuple[np.ndarray, np.ndarray]] = []
    for block in blocks:
        waiting.append(block)
        if sum(len(rows) for rows, _ in waiting) >= 4096:
            yield np.concatenate([rows for rows, _ in waiting]), np.vstack([x for _, x in waiting])
            waiting = []
    if sum(len(rows) for rows, _ in waiting):
        yield np.concatenate([rows for rows, _ in waiting]), np.vstack([x for _, x in waiting])


def _fitting(root: UPath, name: str | None, spec: FeatureSpec, fitted_on: str, folder: UPath) -> FeatureSet:
    """The feature set that was named; else the one nearest to the head's recipe."""

    def likeness(features: FeatureSet) -> tuple[bool, ...]:
        recipe = features.spec.recipe
        has_columns = spec.columns.keys() <= features.widths.keys()
        return (
            recipe.model == spec.recipe.model,
            has_columns,
            recipe == spec.recipe,
            features.name == fitted_on,
        )

    names = [name] if name or not feature_names(root) else feature_names(root)
    features = max((open_features(root, name) for name in names), key=likeness)
    spec.recipe.check_fits(
        features.spec.recipe, f"The head {folder.name}", f"the feature set {features.name}"
    )
    if missing := [column for column in spec.columns if column not in features.widths]:
        raise UserError(
            f"The head {folder.name} needs the columns {some(missing)}, which {features.name} lacks. "
            f"Make them with `embed run --store {root} --like {folder}`."
        )
    return features


def _on_dataset(
    head: Head, folder: UPath, dataset: Any, flags: Flags, keep: list[str], backbone: Any, device: str
) -> pl.DataFrame:
    from embedder.passing import PassingEmbedder

    spec = head.specs[0]
    embedder = PassingEmbedder(spec, f"the head {folder.name}", backbone, device)
    data = embedder.open(dataset, flags)
    data.announce()
    _check_columns(data.source.objects, keep, "--keep")
    table = pl.concat(
        (
            _beside(objects, head.predictor.table(_split_up(spec, 0, joined)), keep)
            for objects, joined in embedder.blocks(data, list(spec.columns))
            if len(objects)
        ),
        how="diagonal_relaxed",
    )
    return table.drop("label") if "label" in table and table["label"].is_null().all() else table
