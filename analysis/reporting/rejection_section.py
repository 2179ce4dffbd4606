"""The report's section on out-of-distribution scores, and on the objects that a head rejects."""

from dataclasses import replace

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.reporting.blocks import Plot, Section
from heads.data.columns import from_store
from heads.predictors.classifier import Classifier
from heads.saved.held_out import held_out_once
from heads.stats import plots
from store.disk.layout import locate_store
from store.objects.labels import with_labels
from store.objects.table import read_objects
from store.options.types import Location

__all__ = ["rejection_section"]

# Each group of objects is sampled. The sample is smaller if the head has to read and embed the images.
_MOST_FROM_FEATURES = 5000
_MOST_FROM_IMAGES = 200


def rejection_section(examined: ExaminedHead, ood_store: Location | None) -> Section:
    """Plot the out-of-distribution scores of test objects, unlabelled objects and those of `ood_store`."""
    predictor = examined.head.predictor
    groups = _predictions_by_group(examined, ood_store)

    def histograms(column: str, label: str, threshold: float | None) -> Figure:
        values = {name: table[column].to_numpy() for name, table in groups.items()}
        return plots.histograms(values, label, threshold)

    method = predictor.ood_score if isinstance(predictor, Classifier) else "knn"
    counts = [f"{name}, {table['rejected'].sum():,} of {len(table):,}" for name, table in groups.items()]
    figure = histograms("ood_score", f"ood_score ({method})", predictor.threshold)
    figures = [Plot("ood", figure, "Out-of-distribution score", f"Rejected: {'; '.join(counts)}.")]
    if isinstance(predictor, Classifier) and method != "energy":
        text = "An out-of-distribution score from the logits alone. Higher is less like the training set."
        figures.append(Plot("ood-energy", histograms("ood_energy", "energy", None), "Energy", text))
    return Section("Rejection", plots=figures)


def _predictions_by_group(examined: ExaminedHead, ood_store: Location | None) -> dict[str, pl.DataFrame]:
    """Return the head's predictions for each group that has objects, by its name in the legend."""
    head = examined.head
    # Each split has a scale of its own for these scores, so only the saved one's test set is comparable.
    if head.cross_fit is None:
        groups = {"first split's test set": head.held_out.filter(split=0)}
    else:
        groups = {"labelled, out of fold": held_out_once(head)}
    objects = with_labels(examined.root, read_objects(examined.root, head.target.columns))
    targets = [objects[name] for name in head.target.columns if name in objects] or [objects["label"]]
    is_unlabelled = np.all([column.is_null() for column in targets], axis=0)
    groups["unlabelled"] = _predict_sample(examined, np.flatnonzero(is_unlabelled))
    if ood_store is not None:
        ood_root = locate_store(ood_store)
        all_rows = np.arange(len(read_objects(ood_root, [])))
        groups[ood_root.name] = _predict_sample(replace(examined, root=ood_root), all_rows)
    return {name: table for name, table in groups.items() if len(table)}


def _predict_sample(examined: ExaminedHead, rows: np.ndarray) -> pl.DataFrame:
    """Return the head's predictions for a fixed random sample of `rows`."""
    feature_sets = examined.feature_sets()
    reads_images = any(features.reads_images for features in feature_sets.values())
    size = _MOST_FROM_IMAGES if reads_images else _MOST_FROM_FEATURES
    sample = np.random.default_rng(0).permutation(rows)[:size]
    blocks = from_store(feature_sets, examined.head.specs, sample)
    tables = [examined.head.predictor.table(columns) for _, columns in blocks]
    return pl.concat(tables) if tables else pl.DataFrame()
