"""The sections that need no head."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from analysis.duplicates.pairs import duplicates
from analysis.reporting import plots
from analysis.reporting.blocks import Plot, Section, Table, gallery
from analysis.search.novelty import novelty
from analysis.search.projection import PALETTE, projection
from analysis.search.results import caption
from analysis.search.space import SearchSpace
from embedder.sources.dataset import Dataset
from embedder.sources.options import LISTING, READING, SHOWING
from heads.saved.provenance import command_line, versions
from store.features.recipe import IMPORTED
from store.features.spec import FeatureSpec
from store.features.stored import FeatureSet
from store.objects.labels import with_labels
from store.objects.table import read_objects

__all__ = ["data_section", "duplicates_section", "map_section", "novelty_section", "reproduce_section"]

_MOST_CLASSES, _MOST_POINTS, _NOVEL, _PAIRS = 40, 20_000, 12, 6


def data_section(info: dict[str, Any]) -> Section:
    """From `store info`."""
    labels, total = sorted(info["labels"].items(), key=lambda item: -item[1]), sum(info["labels"].values())
    classes = [[name, f"{count:,}", f"{count / total:.1%}"] for name, count in labels[:_MOST_CLASSES]]
    classes += [[f"and {len(labels) - _MOST_CLASSES:,} more", "", ""]] * (len(labels) > _MOST_CLASSES)
    sets, failures = [], []
    for name, own in info["features"].items():
        model, rendering = own["recipe"]["model"], own["recipe"]["rendering"]
        shown = [
            f"{model['size']} px",
            f"crop {model['crop']:g}",
            f"views {model['views']}",
            f"stretch {rendering['stretch']}",
        ]
        shown += [f"bands {rendering['found_bands']}"] * bool(rendering["found_bands"])
        how = "imported" if model["backbone"] == IMPORTED else ", ".join(shown)
        sets.append([name, how, *(f"{own[state]:,}" for state in ("done", "failed", "pending"))])
        failures += [[one["id"], one["reason"]] for one in own["failures"][:5]]
    tables = [
        Table(["class", "objects", "share"], classes),
        Table(["feature set", "pictures", "done", "failed", "pending"], sets),
        Table(["failed, among others", "reason"], failures),
    ]
    text = f"The store has {info['objects']:,} objects, and {total:,} of them have a label."
    return Section("Data", text, [table for table in tables if table.rows])


def map_section(features: FeatureSet) -> Section:
    """Coloured by the commonest labels."""
    done = features.done_rows()
    rows, points = projection(SearchSpace(features, features.spec.search), done, _MOST_POINTS)
    labels = with_labels(features.root, read_objects(features.root, [])[rows])["label"]
    common = labels.drop_nulls().sort().value_counts(sort=True)["label"].head(len(PALETTE)).sort()
    groups = {name: np.asarray(labels.eq_missing(name)) for name in common}
    drawn = (
        f"A sample of {len(rows):,} of the {len(done):,}" if len(rows) < len(done) else f"All {len(rows):,}"
    )
    text = f"{drawn} objects, by t-SNE. Neighbours look alike; longer distances mean little."
    return Section(
        "Map", plots=[Plot("map", plots.scatter(points, groups), f"The embeddings of {features.name}", text)]
    )


def novelty_section(features: FeatureSet, data: Dataset | None) -> Section:
    """Without repeats."""
    rows = novelty(store=features.root, features=features.name, top=_NOVEL).to_dicts()
    captions = [(row["id"], caption(f"novelty {row['novelty']:.3f}", row)) for row in rows]
    return Section(
        "Most novel", "These lie furthest from their ten nearest neighbours.", gallery=gallery(data, captions)
    )


def duplicates_section(features: FeatureSet, data: Dataset | None) -> Section:
    """The pairs that matter most come first."""
    pairs = duplicates(store=features.root, features=features.name)
    if pairs.is_empty():
        return Section("Duplicates", "No two objects share a picture or a position.")
    text = (
        f"{len(pairs):,} pair(s) share a picture or a position. {pairs['conflicting_labels'].sum():,} have "
        f"conflicting labels, and {pairs['straddles_split'].sum():,} lie on two sides of a split."
    )
    captions = [
        (row[f"{side}id"], ", ".join(filter(None, [f"pair {number}", row["evidence"], row[f"{side}label"]])))
        for number, row in enumerate(pairs.head(_PAIRS).to_dicts(), 1)
        for side in ("", "other_")
    ]
    return Section("Duplicates", text, gallery=gallery(data, captions))


def reproduce_section(
    info: dict[str, Any], names: Sequence[str], cards: Sequence[dict[str, Any]], last: str
) -> Section:
    """The commands for the feature sets `names` and the heads of `cards`, and then the `last`."""
    place = command_line("", {"store": info["store"]})
    fits = [card["command"] + f" {place}" * (" --store " not in card["command"]) for card in cards]
    commands = [*(_embedding(info, name) for name in names), *fits, last]
    now, then = versions(), {"the head": cards[0]["versions"]} if cards else {}
    rows = [[name, *(own.get(name, "") for own in then.values()), now[name]] for name in now]
    text = "Labels that were added after embedding, and the splits, are kept in the store."
    return Section(
        "Reproducing it", text, [Table(["version for", *then, "this report"], rows)], commands=commands
    )


def _embedding(info: dict[str, Any], name: str) -> str:
    spec, source = FeatureSpec.from_json(info["features"][name]), info["source"]
    model, place = spec.recipe.model, {"store": info["store"], "name": name}
    if model.backbone == IMPORTED:
        return command_line("store import VECTORS --catalog TABLE", {"model": model.weights, **place})
    layers, pools = (
        list(dict.fromkeys(part)) for part in zip(*(c.split(".") for c in spec.columns), strict=True)
    )
    flags = {"dataset": source["path"] or "IMAGES", **{key: source.get(key) for key in LISTING}}
    flags |= {key: getattr(spec.recipe.rendering, key) for key in (*READING, *SHOWING)}
    flags |= {key: getattr(model, key) for key in ("backbone", "size", "crop", "views")}
    flags["precision"] = model.quantisation
    return (
        command_line("embed run", flags | {"layers": layers, "pools": pools} | place)
        + f"  # weights {model.weights[:12]}"
    )
