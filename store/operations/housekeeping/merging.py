"""`store merge`: copying another store's objects, vectors, labels, marks and splits into a store.

Every step adds only what is missing. So a merge that is killed loses nothing, and repeating it completes it.
"""

from typing import Any

import polars as pl
from upath import UPath

from store.disk.layout import absolute_location, read_manifest
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.descriptions import add_descriptions, read_descriptions
from store.objects.kept_pictures import copy_pictures
from store.objects.table import merge_objects, read_objects
from store.operations.housekeeping.merging_annotations import (
    merge_grades,
    merge_labels,
    merge_marks,
    merge_splits,
)
from store.operations.housekeeping.merging_features import copy_vectors, differing_objects, pair_feature_sets
from store.operations.listings.listing import LOCATION_COLUMNS

__all__ = ["merge_stores"]

# Two objects that lie more degrees apart than this, in either coordinate, are not the same.
_POSITION_TOLERANCE = 1 / 60


def merge_stores(root: UPath, other: UPath, prefix: str, *, dry_run: bool) -> dict[str, Any]:
    """Copy what `other` has and `root` lacks. `Store.merge` lists the keys of the result."""
    if absolute_location(root.resolve()) == absolute_location(other.resolve()):
        raise UserError(f"{other} is the store itself. Name another to merge into it.")
    objects = read_objects(other).with_columns(id=prefix + pl.col("id"))
    stored = read_objects(root, objects.columns)
    pairs = pair_feature_sets(root, other, stored["id"], objects["id"])
    is_new = ~objects["id"].is_in(stored["id"].implode())
    _check_same_ids_mean_same_objects(
        other, stored, objects, differing_objects(root, pairs, stored["id"], objects["id"])
    )
    if is_new.any() and len(stored) and pairs and not any(pair.target for pair in pairs):
        raise UserError(
            f"{other} has other objects than {root}, and no feature set of the same recipe, so nothing could "
            f"compare them. Embed its images with `embed run --store {other} --like {root}` first."
        )

    if not dry_run:
        merge_objects(root, _missing_values(root, other, stored, objects))
        add_descriptions(root, read_descriptions(other), replace=False)
    vectors = {pair.name: copy_vectors(root, pair, objects["id"], dry_run=dry_run) for pair in pairs}
    # Sides come before labels, so that no fit can draw a side for a merged label in between.
    sides = merge_splits(root, other, prefix, dry_run=dry_run)
    grades = merge_grades(root, other, prefix, dry_run=dry_run)
    changes, conflicts = merge_labels(root, other, prefix, dry_run=dry_run)
    marks = merge_marks(root, other, prefix, dry_run=dry_run)
    if not dry_run:
        copy_pictures(root, other, prefix)
    if is_new.any() and _images_lie_elsewhere(root, other):
        log.warning(
            "The images of %s are not in this store's dataset, so they cannot be shown or embedded again. "
            "If you copy them there, `embed run` recognises them.",
            other,
        )
    return {
        "objects": int(is_new.sum()),
        "vectors": vectors,
        "labels_added": changes.added,
        "labels_replaced": changes.replaced,
        "conflicts": conflicts,
        "grades": grades,
        "marks": marks,
        "sides": sides,
        "edit": changes.edit,
    }


def _check_same_ids_mean_same_objects(
    other: UPath, stored: pl.DataFrame, objects: pl.DataFrame, with_other_pixels: list[str]
) -> None:
    """Refuse ids that both stores have for different images, vectors or positions."""
    both = objects.select("id", "ra", "dec").join(
        stored.select("id", "ra", "dec"), on="id", maintain_order="left"
    )
    ra_offset = ((pl.col("ra") - pl.col("ra_right") + 180) % 360 - 180) * pl.col("dec").radians().cos()
    offset = pl.max_horizontal(ra_offset.abs(), (pl.col("dec") - pl.col("dec_right")).abs())
    clashes = list(dict.fromkeys([*with_other_pixels, *both.filter(offset > _POSITION_TOLERANCE)["id"]]))
    if clashes:
        raise UserError(
            f"Both stores have the ids {list_names(clashes, 3)}, for different images, vectors or positions. "
            f"To keep both, add --prefix, as in --prefix {other.stem}/. Nothing was changed."
        )


def _images_lie_elsewhere(root: UPath, other: UPath) -> bool:
    folder, other_folder = (read_manifest(store)["source"].get("root") for store in (root, other))
    return other_folder is not None and other_folder != folder


def _missing_values(root: UPath, other: UPath, stored: pl.DataFrame, objects: pl.DataFrame) -> pl.DataFrame:
    """Return the other store's objects, with null wherever the store has a value of its own."""
    if "file" in objects and _images_lie_elsewhere(root, other):
        # A name relative to another dataset's folder could be mistaken for one of this dataset's files.
        folder = read_manifest(other)["source"]["root"]
        objects = objects.with_columns(file=f"{folder}/" + pl.col("file"))
    own = objects.select("id").join(
        stored.with_columns(_is_stored=True), on="id", how="left", maintain_order="left"
    )
    own_names = set(own.columns)
    columns = []
    for column in objects.drop("id"):
        if column.name in LOCATION_COLUMNS:
            columns.append(column.zip_with(own["_is_stored"].is_null(), column.clear(len(column))))
        elif column.name in own_names:
            columns.append(column.zip_with(own[column.name].is_null(), column.clear(len(column))))
    return objects.with_columns(columns)
