"""The report's section on which layer and pool of a feature set predicts the labels best."""

from dataclasses import replace

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.reporting.blocks import Plot, Section
from heads.data.inputs.features import EncodedFeatures
from heads.data.labelled import LabelledData, load_store_objects
from heads.fitting.selection import best_of, fit_candidates
from heads.kinds.base import Input, Trial
from heads.stats import plots
from heads.stats.sampling import even_sample
from store.disk.layout import read_manifest
from store.features.base import Features
from store.messages.progress import progress
from store.objects.splits import Split

__all__ = ["layers_section"]

_MOST_OBJECTS = 4000
_REGULARISATION_GRID = {"c": (0.001, 0.01, 0.1)}


def layers_section(examined: ExaminedHead, features: Features) -> Section | None:
    """Fit a linear model on each column alone, and plot the scores. Return None if that cannot be done.

    The scores are on the validation set, so that choosing a column by them does not leak the test set.
    """
    if isinstance(features, EncodedFeatures):
        features = features.base
    data = _training_and_validation_data(examined, features)
    if data is None:
        return None
    is_regression = examined.head.target.numeric
    kind = "probe"
    if is_regression:
        kind = "votes" if examined.head.target.questions else "regressor"
    scores = {}
    with progress("Scoring each column", len(features.spec.columns)) as advance:
        for column in features.spec.columns:
            trial = Trial(kind, (Input(features.name, column),), _REGULARISATION_GRID)
            best = best_of(fit_candidates(trial, data.read(trial.inputs), data, "cpu", 0))
            scores[column] = 1 - best.loss if best.accuracy is None else best.accuracy
            advance(1)
    title = f"{'R²' if is_regression else 'Accuracy'} by layer and pool"
    count = len(data.splits[0].val)
    text = (
        f"A linear model on each column of {features.name} alone, on the first split's {count:,} "
        "validation objects."
    )
    return Section("Layers and pools", plots=[Plot("layers", plots.layers(scores), title, text)])


def _training_and_validation_data(examined: ExaminedHead, features: Features) -> LabelledData | None:
    """Return a sample of the head's training and validation objects in this store.

    Return None if either set is empty, or if there are no two columns to compare.
    """
    target = examined.head.target
    classes = examined.head.card["classes"]
    sides = examined.head.sides.filter(pl.col("split") != "test", store=read_manifest(examined.root)["uid"])
    if len(features.spec.columns) < 2 or sides.is_empty():
        return None
    objects = load_store_objects(examined.root, {features.name: features}, target)
    table = objects.table.join(sides.select("id", "split"), on="id", maintain_order="left")
    if not target.numeric:
        table = table.filter(pl.col("label").is_in(classes))
    one_class = np.zeros(len(table), int)  # This makes the sample a plain random one.
    table = table[np.sort(even_sample(one_class, _MOST_OBJECTS))]
    if target.numeric:
        y = table.select(r"^y\d+$").to_numpy()
    else:
        y = table["label"].cast(pl.Enum(classes)).to_physical().cast(int).to_numpy()
    split = Split(*(np.flatnonzero(table["split"] == side) for side in ("train", "val", "test")))
    if not (len(split.train) and len(split.val)):
        return None
    return LabelledData([replace(objects, table=table)], target, classes, y, [split])
