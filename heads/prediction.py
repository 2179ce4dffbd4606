"""`predict`: apply a head to a store, or to new images."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl
from upath import UPath

from embedder.sources.flags import Flags, SourceFlags
from heads.classifier import Classifier
from heads.kinds.base import Input
from heads.labelled import Columns
from heads.matching import fitting_features
from heads.priors import Prior
from heads.saving import Head, find_head, load_head
from heads.targets import Target, fingerprints, with_vectors
from store.catalogs.values import as_number
from store.console import commas, log, progress
from store.errors import UserError, some
from store.features import FeatureSet, FeatureSpec
from store.labels import one_spelling, with_labels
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
    features: str | Sequence[str] | None = None,
    prior: Prior | None = None,
    out: Location | None = None,
    sort: str | None = None,
    ascending: bool = False,
    top: int | None = None,
    unlabelled_only: bool = False,
    keep: Sequence[str] = (),
    backbone: "str | os.PathLike[str] | nn.Module | None" = None,
    device: str = "auto",
    **source: Unpack[SourceFlags],
) -> pl.DataFrame:
    """Predictions for the objects of `store`, or for `dataset`, which is embedded by the head's recipe.

    `head` is a name in the store, or a head's folder. `sort` puts the highest values of a column first,
    `top` keeps so many rows, `unlabelled_only` only those without a label, and `keep` copies columns of the
    objects table.
    """
    check_out(out)
    flags = Flags.checked(source)
    if top is not None and top < 1:
        raise UserError(f"--top must be at least 1, not {top}.")
    if dataset is None and (given := flags.given(list(vars(flags)))):
        raise UserError(f"--{min(given).replace('_', '-')} goes with --dataset. A store is already embedded.")
    folder = find_head(head, store)
    loaded, keep = load_head(folder), commas(keep) or []
    if prior is not None:
        if not isinstance(loaded.predictor, Classifier):
            raise UserError("--prior is for classifiers. Leave it out.")
        loaded = replace(loaded, predictor=loaded.predictor.with_prior(prior))
    if dataset is None:
        table = _on_store(loaded, folder, _store_for(folder, store), commas(features), keep)
    else:
        table = _on_dataset(loaded, folder, dataset, flags, keep, backbone, device)
    _warn_of_shift(table["rejected"], loaded.predictor.false_alarms)
    if unlabelled_only:
        table = _unlabelled(table, Target(**loaded.card["target"]))
    if sort is not None:
        _check_columns(table, [sort], "--sort")
        descending = not ascending and table[sort].dtype != pl.String
        table = table.sort(sort, descending=descending, nulls_last=True, maintain_order=True)
    table = tidy_positions(table).head(top or len(table))
    if out is not None:
        write_table(table, out)
    return table


def _unlabelled(table: pl.DataFrame, target: Target) -> pl.DataFrame:
    if not target.numeric:
        return table.filter(pl.col("label").is_null()) if "label" in table else table
    known = [as_number(table[name]).is_finite().fill_null(False) for name in target.columns if name in table]
    return table.filter(~pl.all_horizontal(known)) if known else table


def _warn_of_shift(rejected: pl.Series, expected: float) -> None:
    """The margin allows for a threshold that came from few validation objects, and for few objects here."""
    share = rejected.sum() / len(rejected)
    if share > expected + 0.15 + 1 / np.sqrt(len(rejected)):
        log.warning(
            "These objects look unlike the training data: %.0f%% are rejected, against %.0f%% there. "
            "Do not trust the probabilities. Compare with `embed preview`, or label some and fit again.",
            *(100 * share, 100 * expected),
        )


def _check_columns(table: pl.DataFrame, names: Sequence[str], flag: str) -> None:
    if missing := [name for name in names if name not in table]:
        raise UserError(f"There is no column {some(missing)}. Choose {flag} from: {some(table.columns, 40)}.")


def _store_for(folder: UPath, store: Location | None) -> UPath:
    """A head given by its path is applied to the store that it lies in, unless one other is at hand."""
    try:
        return locate(store)
    except UserError:
        if store is None and (folder.parent.parent / "store.json").exists():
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


def _split_up(spec: FeatureSpec, features: str, joined: np.ndarray) -> Columns:
    edges = np.cumsum(list(spec.columns.values()))[:-1]
    return {
        Input(features, name): part for name, part in zip(spec.columns, np.hsplit(joined, edges), strict=True)
    }


def _on_store(
    head: Head, folder: UPath, root: UPath, among: list[str] | None, keep: list[str]
) -> pl.DataFrame:
    sets = {
        n: fitting_features(root, spec, n, f"The head {folder.name}", among) for n, spec in head.specs.items()
    }
    target = Target(**head.card["target"])
    uid = manifest(root)["uid"]
    objects = with_labels(root, read_objects(root, [*keep, *target.columns]))
    if set(keep) - set(objects.columns):
        _check_columns(read_objects(root), keep, "--keep")
    if target.columns:  # The store's own labels are not what this head predicts.
        objects = objects.drop("label")
        if target.numeric:
            keep = [*(name for name in target.columns if name in objects), *keep]
        elif target.columns[0] in objects:
            objects = objects.with_columns(
                label=one_spelling(objects[target.columns[0]], pl.Series(head.card["classes"]))
            )
    rows, tables, first = [], [], next(iter(sets.values()))
    with progress("Predicting", first.rows) as advance:
        for found, columns in _blocks(sets, head.specs):
            rows.append(found)
            tables.append(head.predictor.table(columns))
            advance(len(found))
    first.check_coverage(sum(map(len, rows)), len(objects))
    table = _beside(objects[np.concatenate(rows)], pl.concat(tables), keep)
    if uid not in head.card["stores"]:
        labelled = "label" in table and table["label"].null_count() < len(table)
        return (
            table.with_columns(split=pl.lit(None, pl.String))
            if labelled
            else table.drop("label", strict=False)
        )
    if _is_stale(root, list(sets.values()), target, head.card["stores"][uid]):
        log.warning("Labels or labelled images have changed since %s was fitted. Fit it again.", folder.name)
    return table.join(head.sides.filter(store=uid).drop("store"), on="id", how="left", maintain_order="left")


def _is_stale(root: UPath, sets: list[FeatureSet], target: Target, before: list[str]) -> bool:
    try:
        return fingerprints(with_vectors(root, sets, target.columns), target) != before
    except UserError:  # What it was fitted on is no longer there at all.
        return True


def _blocks(
    sets: dict[str, FeatureSet], specs: dict[str, FeatureSpec]
) -> Iterator[tuple[np.ndarray, Columns]]:
    """Rows that every feature set has, with their columns."""
    first, *others = sets
    for rows, joined in _gathered(sets[first].blocks(list(specs[first].columns))):
        parts = {first: (rows, joined)} | {
            n: sets[n].read(list(specs[n].columns), rows, np.float16) for n in others
        }
        common, columns = _aligned(parts, specs)
        if len(common):
            yield common, columns


def _aligned(
    parts: dict[str, tuple[np.ndarray, np.ndarray]], specs: dict[str, FeatureSpec]
) -> tuple[np.ndarray, Columns]:
    """The keys that all parts have, in the first one's order, and their columns.

    Every part is in that order.
    """
    common = next(iter(parts.values()))[0]
    for keys, _ in parts.values():
        common = common[np.isin(common, keys)]
    columns: dict[Input, np.ndarray] = {}
    for name, (keys, joined) in parts.items():
        columns |= _split_up(
            specs[name], name, joined if len(keys) == len(common) else joined[np.isin(keys, common)]
        )
    return common, columns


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


def _on_dataset(
    head: Head, folder: UPath, dataset: Any, flags: Flags, keep: list[str], backbone: Any, device: str
) -> pl.DataFrame:
    from embedder.passing import PassingEmbedder

    streams = {}
    for name, spec in head.specs.items():
        embedder = PassingEmbedder(spec, f"the head {folder.name}", backbone, device)
        data = embedder.open(dataset, flags)
        data.announce()
        _check_columns(data.source.objects, keep, "--keep")
        streams[name] = embedder.blocks(data, list(spec.columns))
    tables = []
    for blocks in zip(*streams.values(), strict=True):
        parts = {
            name: (rows["id"].to_numpy().astype(str), x)
            for name, (rows, x) in zip(streams, blocks, strict=True)
        }
        ids, columns = _aligned(parts, head.specs)
        if len(ids):
            objects = blocks[0][0].filter(pl.col("id").is_in(ids.tolist()))
            tables.append(_beside(objects, head.predictor.table(columns), keep))
    table = pl.concat(tables, how="diagonal_relaxed")
    return table.drop("label") if "label" in table and table["label"].is_null().all() else table
