"""The report's sections on the store itself, which need no head."""

from typing import Any

import numpy as np

from analysis.diagnostics.examined_head import ExaminedHead
from analysis.duplicates.pairs import duplicates
from analysis.reporting.blocks import Plot, Section, Table, gallery
from analysis.search.novelty import novelty
from analysis.search.projection import projection
from analysis.search.results import caption
from analysis.search.space import SearchSpace
from embedder.sources.dataset import Dataset
from heads.stats import plots
from store.disk.figures import PALETTE
from store.features.recipe import IMPORTED
from store.features.stored import FeatureSet
from store.messages.errors import list_names
from store.objects.labels import with_labels
from store.objects.table import read_objects

__all__ = ["data_section", "duplicates_section", "map_section", "novelty_section"]

_MOST_CLASSES_LISTED = 40
_FAILURES_LISTED = 5
_MOST_MAP_POINTS = 20_000
_NOVEL_OBJECTS_SHOWN = 12
_PAIRS_SHOWN = 6


def data_section(info: dict[str, Any], examined: ExaminedHead | None) -> Section:
    """Tabulate the store's classes, feature sets and failed images. `info` is what `store info` gives."""
    feature_sets = []
    failures = []
    for name, summary in info["features"].items():
        counts = [f"{summary[state]:,}" for state in ("done", "failed", "pending")]
        feature_sets.append([name, _describe_recipe(summary), *counts])
        failures += [[failure["id"], failure["reason"]] for failure in summary["failures"][:_FAILURES_LISTED]]
    tables = [
        Table(["feature set", "pictures", "done", "failed", "pending"], feature_sets),
        Table(["failed, among others", "reason"], failures),
    ]
    text = f"The store has {info['objects']:,} objects"
    if examined is not None and (columns := examined.head.target.columns):
        what = "votes" if examined.head.target.questions else list_names(columns, 4)
        text += f". The head learnt from the {what} of {examined.head.card['objects']:,}."
    else:
        text += f", and {sum(info['labels'].values()):,} of them have a label."
        tables.insert(0, _class_table(info["labels"]))
    return Section("Data", text, [table for table in tables if table.rows])


def map_section(features: FeatureSet) -> Section:
    """Plot a t-SNE map of the search vectors, coloured by the commonest labels."""
    embedded = features.done_rows()
    rows, points = projection(SearchSpace(features, features.spec.search), embedded, _MOST_MAP_POINTS)
    labels = with_labels(features.root, read_objects(features.root, [])[rows])["label"]
    commonest = labels.drop_nulls().sort().value_counts(sort=True)["label"].head(len(PALETTE)).sort()
    masks = {name: np.asarray(labels.eq_missing(name)) for name in commonest}
    if len(rows) < len(embedded):
        which = f"A sample of {len(rows):,} of the {len(embedded):,}"
    else:
        which = f"All {len(rows):,}"
    text = f"{which} objects, by t-SNE. Neighbours look alike; longer distances mean little."
    plot = Plot("map", plots.scatter(points, masks), f"The embeddings of {features.name}", text)
    return Section("Map", plots=[plot])


def novelty_section(features: FeatureSet, dataset: Dataset | None) -> Section:
    """Show the most novel objects, without repeats."""
    rows = novelty(store=features.root, features=features.name, top=_NOVEL_OBJECTS_SHOWN).to_dicts()
    captions = [(row["id"], caption(f"novelty {row['novelty']:.3f}", row)) for row in rows]
    text = "These lie furthest from their ten nearest neighbours."
    return Section("Most novel", text, gallery=gallery(dataset, captions))


def duplicates_section(features: FeatureSet, dataset: Dataset | None) -> Section | None:
    """Count the duplicate pairs, if there are any, and show those that matter most."""
    pairs = duplicates(store=features.root, features=features.name)
    if pairs.is_empty():
        return None
    text = (
        f"{len(pairs):,} pair(s) share a picture or a position. {pairs['conflicting_labels'].sum():,} have "
        f"conflicting labels, and {pairs['straddles_split'].sum():,} lie on two sides of a split."
    )
    captions = []
    for number, pair in enumerate(pairs.head(_PAIRS_SHOWN).to_dicts(), 1):
        heading = f"pair {number}, {pair['evidence']}"
        for object_id, label in ((pair["id"], pair["label"]), (pair["other_id"], pair["other_label"])):
            captions.append((object_id, f"{heading}, {label}" if label else heading))
    return Section("Duplicates", text, gallery=gallery(dataset, captions))


def _class_table(counts: dict[str, int]) -> Table:
    """Return a table of the largest classes, with their counts and their shares of all labels."""
    by_size = sorted(counts.items(), key=lambda item: -item[1])
    total = sum(counts.values())
    rows = [[name, f"{count:,}", f"{count / total:.1%}"] for name, count in by_size[:_MOST_CLASSES_LISTED]]
    if len(by_size) > _MOST_CLASSES_LISTED:
        rows.append([f"and {len(by_size) - _MOST_CLASSES_LISTED:,} more", "", ""])
    return Table(["class", "objects", "share"], rows)


def _describe_recipe(summary: dict[str, Any]) -> str:
    """Return a line on how a feature set's pictures were made, from its summary in `store info`."""
    model = summary["recipe"]["model"]
    rendering = summary["recipe"]["rendering"]
    if model["backbone"] == IMPORTED:
        return "imported"
    parts = [
        f"{model['size']} px",
        f"crop {model['crop']:g}",
        f"views {model['views']}",
        f"stretch {rendering['stretch']}",
    ]
    if rendering["found_bands"]:
        parts.append(f"bands {rendering['found_bands']}")
    additions = {
        "all bands": "band_groups" in model,
        "measured": "measuring" in summary,
        "adapted": "adaptation" in summary,
    }
    return ", ".join([*parts, *(word for word, is_added in additions.items() if is_added)])
