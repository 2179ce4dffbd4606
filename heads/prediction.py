"""`predict`: apply a head to a store, or to new images."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl
from upath import UPath

from embedder.sources.flags import Flags, SourceFlags
from heads.cascade import SHARE, cascade_scores, merged
from heads.classifier import Classifier
from heads.columns import from_dataset, from_store
from heads.labelled import Columns
from heads.matching import fitting_features
from heads.priors import Prior
from heads.saving import Head, find_head, load_head, store_of
from heads.seen import sides_in
from heads.targets import Target, fingerprints, with_vectors
from store.catalogs.values import as_number
from store.console import commas, log, progress
from store.errors import UserError, some
from store.features import FeatureSet, FeatureSpec
from store.labels import one_spelling, with_labels
from store.layout import Location, manifest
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
    cascade: bool = False,
    share: float | None = None,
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
    objects table. With `cascade`, a fine-tuned head's probe answers for all, and the head itself reads only
    the images that the probe is least sure of: about a `share` of 0.35.
    """
    check_out(out)
    flags = Flags.checked(source)
    if top is not None and top < 1:
        raise UserError(f"--top must be at least 1, not {top}.")
    if dataset is None and (given := flags.given(list(vars(flags)))):
        raise UserError(f"--{min(given).replace('_', '-')} goes with --dataset. A store is already embedded.")
    folder = find_head(head, store)
    loaded, keep = load_head(folder), commas(keep) or []
    share = _cascade_share(loaded, cascade, share)
    if prior is not None:
        if not isinstance(loaded.predictor, Classifier):
            raise UserError("--prior is for classifiers. Leave it out.")
        loaded = replace(loaded, predictor=loaded.predictor.with_prior(prior))
        if loaded.cascade:
            loaded = replace(
                loaded, cascade=replace(loaded.cascade, probe=loaded.cascade.probe.with_prior(prior))
            )
    if dataset is None:
        table = _on_store(loaded, folder, store_of(folder, store), commas(features), keep, device, share)
    else:
        table = _on_dataset(loaded, folder, dataset, flags, keep, backbone, device, share)
    _warn_of_shift(table["rejected"], loaded.predictor.false_alarms)
    if share is not None:
        _report_cascade(cascade_scores(table))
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


def _cascade_share(head: Head, cascade: bool, share: float | None) -> float | None:
    if not cascade and share is None:
        return None
    if head.cascade is None:
        raise UserError("A cascade needs a head from `heads finetune`. Leave out --cascade and --share.")
    if share is not None and not 0 <= share <= 1:
        raise UserError(f"--share is a fraction from 0 to 1, not {share}.")
    return SHARE if share is None else share


def _report_cascade(scores: dict[str, Any]) -> None:
    log.info("The fine-tuned model read %.1f%% of the images.", 100 * scores["share"])
    if scores["objects"]:
        log.info(
            "Accuracy on the %s held-out labelled objects: %.4f.",
            f"{scores['objects']:,}",
            scores["accuracy"],
        )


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


def _on_store(
    head: Head,
    folder: UPath,
    root: UPath,
    among: list[str] | None,
    keep: list[str],
    device: str,
    share: float | None,
) -> pl.DataFrame:
    def sets_of(specs: dict[str, FeatureSpec]) -> dict[str, FeatureSet]:
        return {
            n: fitting_features(root, spec, n, f"The head {folder.name}", among, device)
            for n, spec in specs.items()
        }

    leader, sets = head.leader(share), sets_of(head.specs)
    leading = sets if leader is head else sets_of(leader.specs)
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
    rows, tables, first = [], [], next(iter(leading.values()))
    # Features that are computed from images have a progress bar of their own.
    is_live = any(features.spec.live for features in leading.values())
    with nullcontext(int) if is_live else progress("Predicting", first.rows) as advance:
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


def _sides_elsewhere(table: pl.DataFrame, rows: np.ndarray, sets: list[FeatureSet]) -> pl.Series:
    """In another store, only a fine-tuned backbone knows its objects again."""
    sides = pl.repeat(None, len(table), dtype=pl.String, eager=True).alias("split")
    if not (seen := [own for features in sets if (own := features.trained_on()) is not None]):
        return sides
    labelled = (
        table.select(*IDENTITY, "label", row=rows, store=pl.lit(manifest(sets[0].root)["uid"]))
        .with_row_index()
        .drop_nulls("label")
        .join(sets[0].done(["pixel_hash"]), on="row")
    )
    return sides.scatter(labelled["index"], sides_in(labelled, pl.concat(seen, how="vertical_relaxed")))


def _is_stale(root: UPath, sets: list[FeatureSet], target: Target, before: list[str]) -> bool:
    try:
        return fingerprints(with_vectors(root, sets, target.columns), target) != before
    except UserError:  # What it was fitted on is no longer there at all.
        return True


def _on_dataset(
    head: Head,
    folder: UPath,
    dataset: Any,
    flags: Flags,
    keep: list[str],
    backbone: Any,
    device: str,
    share: float | None,
) -> pl.DataFrame:
    read = partial(
        from_dataset,
        owner=f"the head {folder.name}",
        dataset=dataset,
        flags=flags,
        backbone=backbone,
        device=device,
    )
    first, listed, tables = head.leader(share), [], []
    for objects, columns in read(first.specs):
        _check_columns(objects, keep, "--keep")
        listed.append(objects)
        tables.append(first.predictor.table(columns))
    objects = pl.concat(listed, how="diagonal_relaxed")

    def second(places: np.ndarray) -> Iterator[tuple[np.ndarray, Columns]]:
        numbered = objects.select("id").with_row_index()
        for found, columns in read(head.specs, ids=objects["id"].gather(places)):
            yield (
                found.select("id").join(numbered, on="id", maintain_order="left")["index"].to_numpy(),
                columns,
            )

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
