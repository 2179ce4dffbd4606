"""The sections on a head that need its features to be read again."""

from dataclasses import replace

import numpy as np
import polars as pl

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.reporting import plots
from analysis.reporting.blocks import Plot, Section
from heads.data.columns import from_store
from heads.data.labelled import LabelledData, load_store_objects
from heads.fitting.selection import best_of, fit_candidates
from heads.kinds.base import Input, Trial
from heads.predictors.classifier import Classifier
from heads.stats.sampling import even_sample
from store.disk.layout import locate_store, read_manifest
from store.features.base import Features
from store.messages.progress import progress
from store.objects.labels import with_labels
from store.objects.splits import Split
from store.objects.table import read_objects
from store.options.types import Location

__all__ = ["layers_section", "rejection_section"]

_MOST_FITTED, _MOST_SCORED, _MOST_READ = 4000, 5000, 200
_GRID = {"c": (0.001, 0.01, 0.1)}


def layers_section(subject: ExaminedHead, features: Features) -> Section | None:
    """One small model for each column, scored on validation, so that the test side chooses nothing."""
    target, names = subject.head.target, subject.head.card["classes"]
    sides = subject.head.sides.filter(pl.col("split") != "test", store=read_manifest(subject.root)["uid"])
    if len(features.spec.columns) < 2 or sides.is_empty():
        return None
    part = load_store_objects(subject.root, {features.name: features}, target)
    table = part.table.join(sides.select("id", "split"), on="id", maintain_order="left")
    table = table if target.numeric else table.filter(pl.col("label").is_in(names))
    table = table[np.sort(even_sample(np.zeros(len(table), int), _MOST_FITTED))]
    y = (
        table.select(r"^y\d+$")
        if target.numeric
        else table["label"].cast(pl.Enum(names)).to_physical().cast(int)
    ).to_numpy()
    split = Split(*(np.flatnonzero(table["split"] == side) for side in ("train", "val", "test")))
    if not (len(split.train) and len(split.val)):
        return None
    data, scores = LabelledData([replace(part, table=table)], target, names, y, [split]), {}
    with progress("Scoring each column", len(features.spec.columns)) as advance:
        for column in features.spec.columns:
            trial = Trial("regressor" if target.numeric else "probe", (Input(features.name, column),), _GRID)
            best = best_of(fit_candidates(trial, data.read(trial.inputs), data, "cpu", 0))
            scores[column] = 1 - best.loss if best.accuracy is None else best.accuracy
            advance(1)
    title = f"{'R²' if target.numeric else 'Accuracy'} by layer and pool"
    text = (
        f"A linear model on each column of {features.name} alone, on {len(split.val):,} validation objects."
    )
    return Section("Layers and pools", plots=[Plot("layers", plots.layers(scores), title, text)])


def rejection_section(subject: ExaminedHead, ood_store: Location | None) -> Section:
    """How strange the test objects are, beside unlabelled ones and those that ought to be rejected."""
    predictor, groups = subject.head.predictor, {"test objects": subject.head.held_out.filter(split=0)}
    unlabelled = with_labels(subject.root, read_objects(subject.root, []))["label"].is_null()
    groups["unlabelled"] = _predicted(subject, np.flatnonzero(unlabelled))
    if ood_store is not None:
        root = locate_store(ood_store)
        groups[root.name] = _predicted(replace(subject, root=root), np.arange(len(read_objects(root, []))))
    groups = {name: table for name, table in groups.items() if len(table)}
    shares = "; ".join(
        f"{name}, {table['rejected'].sum():,} of {len(table):,}" for name, table in groups.items()
    )
    score = predictor.ood_score if isinstance(predictor, Classifier) else "knn"

    def drawn(column: str, label: str, threshold: float | None) -> plots.Figure:
        return plots.histograms(
            {name: table[column].to_numpy() for name, table in groups.items()}, label, threshold
        )

    figures = [
        Plot(
            "ood",
            drawn("ood_score", f"ood_score ({score})", predictor.threshold),
            "Strangeness",
            f"Rejected: {shares}.",
        )
    ]
    if isinstance(predictor, Classifier) and score != "energy":
        figures.append(
            Plot(
                "ood-energy",
                drawn("ood_energy", "energy", None),
                "Energy",
                "From the logits alone. Higher is stranger.",
            )
        )
    return Section("Rejection", plots=figures)


def _predicted(subject: ExaminedHead, rows: np.ndarray) -> pl.DataFrame:
    sets = subject.feature_sets()
    most = _MOST_READ if any(features.reads_images for features in sets.values()) else _MOST_SCORED
    blocks = from_store(sets, subject.head.specs, np.random.default_rng(0).permutation(rows)[:most])
    tables = [subject.head.predictor.table(columns) for _, columns in blocks]
    return pl.concat(tables) if tables else pl.DataFrame()
