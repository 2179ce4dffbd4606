"""From each split's winners to a saved head and its report."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

import polars as pl

from heads.data.labelled import LabelledData
from heads.fitting.assessment import Assessment
from heads.fitting.result import FitResult
from heads.kinds.base import FittedModel, inputs_of
from heads.predictors.cascade import Cascade
from heads.predictors.classifier import Classifier
from heads.predictors.regressor import Regressor
from heads.saved.head import Head, save_head
from heads.saved.provenance import provenance
from heads.stats.metrics import over_splits
from store.disk.layout import read_manifest
from store.objects.splits import SIDES

__all__ = ["describe", "publish", "required_features"]


def describe(model: FittedModel) -> dict[str, Any]:
    """A model's choices, as they are reported."""
    features, columns = (list(dict.fromkeys(names)) for names in zip(*model.inputs, strict=True))
    kind = "finetuned" if "unfreeze" in model.settings else model.kind
    return {"kind": kind, "features": features, "columns": columns, "settings": model.settings}


def publish(
    name: str,
    kind: str,
    data: LabelledData,
    fits: Sequence[Assessment],
    slots: list[Any],
    started: float,
    cascade: Cascade | None = None,
    **extra: Any,
) -> FitResult:
    """Save the first split's predictor in the first store.

    `slots` are the trials that it was chosen among.
    """
    report = {
        "kind": kind,
        "classes": data.names,
        "objects": len(data.y),
        "left_out": {key: sum(part.left_out[key] for part in data.parts) for key in data.parts[0].left_out},
        "metrics": over_splits(fit.scores for fit in fits),
        "chosen": [[describe(model) for model in fit.predictor.models] for fit in fits],
        "completeness": over_splits(fit.completeness for fit in fits),
        **fits[0].details,
        **extra,
    }
    uids = [read_manifest(part.root)["uid"] for part in data.parts]
    needs = required_features(data, fits[0].predictor)
    card = (
        report
        | provenance()
        | {
            "fitted": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "stores": {
                uid: [part.fingerprints[need["name"]] for need in needs]
                for uid, part in zip(uids, data.parts, strict=True)
            },
            "target": asdict(data.target),
            "trials": [[asdict(trial) for trial in trials] for trials in slots],
            "features": needs,
        }
    )
    first = data.splits[0]
    sides = pl.concat(
        data.table.select("part", "id")[getattr(first, side)].with_columns(split=pl.lit(side))
        for side in SIDES
    )
    tests = pl.concat(fit.held_out.with_columns(split=pl.lit(number)) for number, fit in enumerate(fits))
    store = pl.col("part").replace_strict(dict(enumerate(uids)), return_dtype=pl.String).alias("store")
    sides, tests = (table.select(store, pl.exclude("part")) for table in (sides, tests))
    folder = save_head(data.parts[0].root, name, Head(card, fits[0].predictor, sides, tests, cascade))
    return FitResult(head=name, path=str(folder), seconds=round(time.perf_counter() - started, 2), **report)


def required_features(data: LabelledData, predictor: Classifier | Regressor) -> list[dict[str, Any]]:
    """The recipes and columns that a predictor reads, as its card lists them."""
    needs, models = [], predictor.models
    if isinstance(predictor, Classifier) and predictor.explainer:
        models = [*models, *predictor.explainer.members]
    for name, features in data.features.items():
        if columns := {
            item.column: features.widths[item.column] for item in inputs_of(models) if item.features == name
        }:
            needs.append({"name": name, **replace(features.spec, columns=columns).to_json()})
    return needs
