"""Saving the outcome of a fit as a head."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import polars as pl

from heads.data.labelled import LabelledData
from heads.fitting.assessment import Assessment
from heads.fitting.final import FinalFit
from heads.fitting.near_copies import describe_near_copies
from heads.fitting.result import FitResult
from heads.fitting.summary import summarise_fit
from heads.kinds.base import Trial, inputs_of
from heads.predictors.cascade import Cascade
from heads.predictors.classifier import Classifier
from heads.predictors.regressor import Regressor
from heads.saved.head import CrossFit, Head, save_head
from heads.saved.provenance import provenance
from store.disk.layout import read_manifest
from store.features.spec import FeatureSpec
from store.messages.log import log
from store.objects.sides import SIDES
from store.operations.provenance import table_hash

__all__ = ["publish", "required_features"]


def publish(
    name: str,
    kind: str,
    data: LabelledData,
    fits: Sequence[Assessment],
    trials: list[list[Trial]],
    started: float,
    cascade: Cascade | None = None,
    final: FinalFit | None = None,
    **extra: Any,
) -> FitResult:
    """Save the first split's predictor or the `final` one in the first store, and return all splits' scores.

    `trials` lists, for each of the predictor's models, what it was chosen among. `started` is the value of
    `time.perf_counter` when the fit began. `extra` holds further fields of the result.
    """
    summary = summarise_fit(kind, data, fits) | extra
    summary["final"] = final.summary if final else {}
    if summary["near_copies"]:
        log.warning("%s", describe_near_copies(summary["near_copies"]))
    specs = required_features(data, fits[0].predictor)
    store_ids = [read_manifest(part.root)["uid"] for part in data.parts]
    fingerprints = [[part.fingerprints[features] for features in specs] for part in data.parts]
    card = {
        **summary,
        **provenance(),
        "fitted": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "coverage": fits[0].coverage,
        "labels_sha256": _labels_hash(data),
        "stores": dict(zip(store_ids, fingerprints, strict=True)),
    }
    head = Head(
        card=card,
        predictor=(final or fits[0]).predictor,
        specs=specs,
        target=data.target,
        trials=trials,
        sides=_with_store_ids(_first_split(data), store_ids),
        held_out=_with_store_ids(_test_predictions(fits), store_ids),
        cascade=cascade,
        cross_fit=CrossFit(_with_store_ids(final.out_of_fold, store_ids), fits[0].predictor)
        if final
        else None,
        pixel_hashes=_with_store_ids(data.table.select("part", "id", "pixel_hash"), store_ids),
    )
    folder = save_head(data.parts[0].root, name, head)
    return FitResult(head=name, path=str(folder), seconds=round(time.perf_counter() - started, 2), **summary)


def required_features(data: LabelledData, predictor: Classifier | Regressor) -> dict[str, FeatureSpec]:
    """Return the recipe of each feature set that a predictor reads, with only the columns that it reads."""
    models = predictor.models
    if isinstance(predictor, Classifier) and predictor.explainer:
        models = [*models, *predictor.explainer.members]
    inputs = inputs_of(models)
    specs = {}
    for name, features in data.features.items():
        columns = {item.column: features.widths[item.column] for item in inputs if item.features == name}
        if columns:
            specs[name] = features.spec.with_only(columns)
    return specs


def _labels_hash(data: LabelledData) -> str:
    """Return the hash of the ids and the targets that a fit used."""
    targets = [f"y{number}" for number in range(len(data.names))] if data.target.numeric else ["label"]
    return table_hash(data.table.select("id", *targets))


def _first_split(data: LabelledData) -> pl.DataFrame:
    """Return each object's `part` and `id`, and in `split` whether it is train, val or test."""
    objects = data.table.select("part", "id")
    return pl.concat(
        objects[getattr(data.splits[0], side)].with_columns(split=pl.lit(side)) for side in SIDES
    )


def _test_predictions(fits: Sequence[Assessment]) -> pl.DataFrame:
    """Return every split's predictions for its test set, with the number of the `split`."""
    return pl.concat(fit.held_out.with_columns(split=pl.lit(number)) for number, fit in enumerate(fits))


def _with_store_ids(table: pl.DataFrame, store_ids: list[str]) -> pl.DataFrame:
    """Replace `part`, which numbers the stores of this fit, by `store`, which identifies them anywhere."""
    store = pl.col("part").replace_strict(dict(enumerate(store_ids)), return_dtype=pl.String)
    return table.select(store.alias("store"), pl.exclude("part"))
