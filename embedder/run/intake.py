"""Taking a dataset's objects and labels into its store."""

import os
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from embedder.sources.base import Source
from embedder.sources.options import LISTING, SourceOptions, options_set
from store.disk.layout import create_store, is_store, read_manifest, set_source
from store.features.recipe import IMPORTED
from store.features.shards import DONE
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.groups import sky_vectors
from store.objects.labels import DATASET, read_labels, write_labels
from store.objects.table import IDENTITY, merge_objects, read_objects
from store.operations.listings.checks import check_no_column_has_vanished
from store.operations.listings.intake import take_listing
from store.operations.listings.listing import ObjectListing

__all__ = [
    "check_catalog",
    "check_same_dataset",
    "handle_removed_objects",
    "register_dataset",
    "save_measured_columns",
    "saved_source",
]

# An image may lie this far from its listed position without a warning, or a field of view if that is more.
_POSITION_TOLERANCE_ARCSEC = 10


def saved_source(root: UPath) -> dict[str, Any] | None:
    """Return what the store at `root` remembers of its dataset, or None if there is no store yet."""
    return read_manifest(root)["source"] if is_store(root) else None


def check_same_dataset(root: UPath, saved: dict[str, Any], path: str | None) -> None:
    """Refuse to mix two datasets in one store. `path` is None for images in memory."""
    saved_path = saved["path"]
    if saved.get(IMPORTED):
        raise UserError(f"{root} holds imported vectors, and no images. Choose another --store.")
    if saved_path == path:
        return
    if saved_path and path and os.path.realpath(saved_path) == os.path.realpath(path):
        return
    raise UserError(
        f"{root} holds {saved_path or 'arrays or imported vectors'}, and a store is for one dataset. "
        f"Choose another --store for {path or 'these arrays'}. If the images have moved, use `store "
        "relocate`."
    )


def check_catalog(root: UPath, source: Source, options: SourceOptions) -> None:
    """Refuse a catalogue that has lost a column since an existing store last read it."""
    check_no_column_has_vanished(root, _listing_of(source, options), wants_labels=not options["no_labels"])


def register_dataset(root: UPath, source: Source, options: SourceOptions) -> int:
    """Create the store if need be, take in what is new in the dataset, and return the number of objects."""
    description = _describe_source(source, options)
    manifest = create_store(root, description)
    check_same_dataset(root, manifest["source"], source.path)
    take_listing(root, _listing_of(source, options))
    set_source(root, description)
    return len(read_objects(root, []))


def _listing_of(source: Source, options: SourceOptions) -> ObjectListing:
    path = options["catalog"] if isinstance(options["catalog"], str) else None
    return ObjectListing(source.values, DATASET, source.catalog, path, source.folder_labels)


def _describe_source(source: Source, options: SourceOptions) -> dict[str, Any]:
    """Return what the store must remember in order to list its dataset again."""
    description: dict[str, Any] = {"path": source.path}
    if source.root:
        description["root"] = str(source.root)
    for name, value in options_set(options, LISTING).items():
        if isinstance(value, str | bool):  # Tables and lists in memory cannot be remembered.
            description[name] = value
    return description


def save_measured_columns(
    root: UPath, source: Source, records: pl.DataFrame, field_of_view: float | None
) -> None:
    """Copy each image's sky position, and whether it was padded, from `records` into the objects table.

    A position in the dataset's catalogue takes precedence over the centre of the image.
    """
    ids = read_objects(root, [])["id"].head(len(records))
    measured = records.select("ra", "dec", "padded").with_columns(ids)
    if "ra" in source.objects:
        tolerance = max(field_of_view or 0, _POSITION_TOLERANCE_ARCSEC)
        _warn_of_position_mismatches(measured, source.objects, tolerance)
        has_no_position = ~pl.col("id").is_in(source.objects.drop_nulls("ra")["id"].implode())
        measured = measured.with_columns(
            pl.when(has_no_position).then(pl.col(name)) for name in ("ra", "dec")
        )
    if columns := [column for column in measured.drop("id") if column.null_count() < len(measured)]:
        merge_objects(root, measured.select("id", *columns))


def _warn_of_position_mismatches(measured: pl.DataFrame, listed: pl.DataFrame, arcseconds: float) -> None:
    """Warn of images whose centres are more than `arcseconds` from their positions in the catalogue."""
    both = measured.join(listed.select(IDENTITY), on="id", suffix="_listed").drop_nulls(["ra", "ra_listed"])
    centres = sky_vectors(both["ra"].to_numpy(), both["dec"].to_numpy())
    listed_positions = sky_vectors(both["ra_listed"].to_numpy(), both["dec_listed"].to_numpy())
    separations = np.linalg.norm(centres - listed_positions, axis=1)
    far_ids = both["id"].filter(separations > np.radians(arcseconds / 3600))
    if len(far_ids):
        log.warning(
            "%s image(s) lie far from their positions in the catalogue: %s.",
            f"{len(far_ids):,}",
            list_names(far_ids, 5),
        )


def handle_removed_objects(root: UPath, source: Source, records: pl.DataFrame) -> pl.Series:
    """Return a mask of the records whose objects have left the dataset, and unlabel those that only moved.

    Removed objects keep their vectors and their labels. But if the same pixels are also under another id, as
    they are when a file is copied in one run and deleted before the next, the old id loses the label that
    the dataset gave it. The image would otherwise be trained on under both labels.
    """
    ids = read_objects(root, [])["id"].head(len(records))
    is_removed = ~ids.is_in(source.objects["id"].implode())
    keeps_vector = is_removed & (records["state"] == DONE)
    if not keeps_vector.any():
        return is_removed
    log.info("%s object(s) are not in the dataset now, and keep their vectors.", f"{keeps_vector.sum():,}")

    present_hashes = records["pixel_hash"].filter(~is_removed)
    moved_ids = ids.filter(keeps_vector & records["pixel_hash"].is_in(present_hashes.implode()))
    labels = read_labels(root).filter(pl.col("id").is_in(moved_ids.implode()), origin=DATASET)
    if len(labels):
        write_labels(root, labels.select("id", label=None, origin=pl.lit(DATASET)))
        log.warning(
            "%s image(s) have moved, so their old ids lose their labels: %s.",
            len(labels),
            list_names(labels["id"], 3),
        )
    return is_removed
