"""Taking a dataset's objects and labels into its store."""

import os
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from embedder.sources.base import PROBLEM, Source
from embedder.sources.options import (
    LISTING,
    SourceOptions,
    options_set,
)
from store.disk.layout import create_store, read_manifest, set_source
from store.features.recipe import IMPORTED
from store.features.shards import DONE
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.groups import sky_vectors
from store.objects.labels import read_labels, write_labels
from store.objects.table import IDENTITY, merge_objects, read_objects

__all__ = [
    "check_same_dataset",
    "handle_removed_objects",
    "register_dataset",
    "save_measured_columns",
    "saved_source",
]


def saved_source(root: UPath) -> dict[str, Any] | None:
    """The source of the store at `root`, if there is one."""
    return read_manifest(root)["source"] if (root / "store.json").exists() else None


def check_same_dataset(root: UPath, saved: dict[str, Any], path: str | None) -> None:
    """Refuse to mix two datasets in one store."""
    held = saved["path"]
    if saved.get(IMPORTED):
        raise UserError(f"{root} holds imported vectors, and no images. Choose another --store.")
    if held != path and not (held and path and os.path.realpath(held) == os.path.realpath(path)):
        raise UserError(
            f"{root} holds {held or 'arrays or imported vectors'}, and a store is for one dataset. "
            f"Choose another --store for {path or 'these arrays'}. If the images have moved, use `store "
            "relocate`."
        )


def register_dataset(root: UPath, source: Source, options: SourceOptions) -> int:
    """Create the store if need be, and add what is new. Returns how many objects it then has."""
    listing = {
        name: value for name, value in options_set(options, LISTING).items() if isinstance(value, str | bool)
    }
    described = {"path": source.path, **({"root": str(source.root)} if source.root else {}), **listing}
    check_same_dataset(root, create_store(root, described)["source"], source.path)
    known = len(read_objects(root, []))
    if source.numbered and known not in (0, len(source.objects)):
        raise UserError(
            f"{root} has {known:,} objects, known only by row number, and there are now "
            f"{len(source.objects):,}. Choose a new --store, and give ids to be able to add to it."
        )
    set_source(root, described)
    merge_objects(root, source.objects.drop("label", PROBLEM, strict=False))
    if "label" in source.objects:
        write_labels(root, source.objects, "dataset", repeated=True)
    return len(read_objects(root, []))


def save_measured_columns(
    root: UPath, source: Source, records: pl.DataFrame, field_of_view: float | None
) -> None:
    """Copy what the workers learnt into the objects table. A listed position beats an image's centre."""
    found = records.select("ra", "dec", "padded").with_columns(
        read_objects(root, [])["id"].head(len(records))
    )
    if "ra" in source.objects:
        _warn_of_strays(found, source.objects, max(field_of_view or 0, 10))
        unlisted = ~pl.col("id").is_in(source.objects.drop_nulls("ra")["id"].implode())
        found = found.with_columns(pl.when(unlisted).then(pl.col(name)) for name in ("ra", "dec"))
    if columns := [column for column in found.drop("id") if column.null_count() < len(found)]:
        merge_objects(root, found.select("id", *columns))


def _warn_of_strays(found: pl.DataFrame, listed: pl.DataFrame, arcseconds: float) -> None:
    both = found.join(listed.select(IDENTITY), on="id", suffix="_listed").drop_nulls(["ra", "ra_listed"])
    ours, theirs = (
        sky_vectors(both[f"ra{end}"].to_numpy(), both[f"dec{end}"].to_numpy()) for end in ("", "_listed")
    )
    if len(far := both["id"].filter(np.linalg.norm(ours - theirs, axis=1) > np.radians(arcseconds / 3600))):
        log.warning(
            "%s image(s) lie far from their positions in the catalogue: %s.",
            f"{len(far):,}",
            list_names(far, 5),
        )


def handle_removed_objects(root: UPath, source: Source, records: pl.DataFrame) -> pl.Series:
    """Which rows have left the dataset. They keep their vectors, and their labels unless they only moved.

    A file that was moved to another class's folder would otherwise be trained on under both labels.
    """
    ids = read_objects(root, [])["id"].head(len(records))
    gone = ~ids.is_in(source.objects["id"].implode())
    kept = gone & (records["state"] == DONE)
    if not kept.any():
        return gone
    moved = ids.filter(kept & records["pixel_hash"].is_in(records["pixel_hash"].filter(~gone).implode()))
    log.info("%s object(s) are not in the dataset now, and keep their vectors.", f"{kept.sum():,}")
    labels = read_labels(root).filter(pl.col("id").is_in(moved.implode()), origin="dataset")
    if len(labels):
        write_labels(root, labels.with_columns(label=None), "dataset")
        log.warning(
            "%s image(s) have moved, so their old ids lose their labels: %s.",
            len(labels),
            list_names(labels["id"], 3),
        )
    return gone
