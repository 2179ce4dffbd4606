"""Refusing a listing that would silently lose a column, or put one batch of objects in place of another."""

import shlex
from typing import Any

import polars as pl
from upath import UPath

from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.catalog import Catalog
from store.objects.labels import DATASET, class_key, class_keys, read_label_log, read_labels
from store.objects.marks import mark_names
from store.objects.table import read_objects
from store.operations.listings.labels import catalogue_labels
from store.operations.listings.listing import LOCATION_COLUMNS, ObjectListing
from store.operations.listings.snapshots import Snapshot, is_dataset_catalog

__all__ = ["check_no_column_has_vanished", "check_same_batch"]

# Objects without ids that would change more than this share of the labels are taken for another batch.
_MOST_RELABELLED = 0.2
_WAY_OUT = (
    "To add a batch, give every object an id, in a new --store. To keep new vectors of the same objects, "
    "give a new --name."
)


def check_no_column_has_vanished(root: UPath, listing: ObjectListing, *, wants_labels: bool = True) -> None:
    """Refuse a catalogue file that lacks a column which it had when it was last read.

    A column of ids, files, labels or positions may have a new name, if that is a usual one or the user gives
    it.
    """
    catalog = listing.catalog
    if catalog is None or listing.path is None:
        return
    is_dataset = listing.origin == DATASET
    if is_dataset and not is_dataset_catalog(root, listing.path):
        return  # Another file has taken the catalogue's place.
    header = Snapshot(root, listing).header()
    if header is None:
        header = _header_shown_by_labels(root, catalog) if is_dataset else {"columns": [], "roles": {}}

    present = {name.casefold() for name in catalog.column_names}
    for role, name in header["roles"].items():
        if name.casefold() in present or role in catalog.requested.by_role():
            continue
        # A column that was there before is not the renamed one, even if it has a usual name.
        successor = catalog.found.by_role().get(role)
        has_vanished = successor is None or successor in header["columns"]
        if has_vanished and (wants_labels or role != "label"):
            raise UserError(
                f'{catalog.raw.name} no longer has its {role} column "{name}". It has: '
                f"{list_names(catalog.column_names, 40)}. Put the column back, or give its new name with "
                f"--{role}-column. Nothing was changed."
            )
    others = [name for name in header["columns"] if name not in header["roles"].values()]
    if vanished := [name for name in others if name.casefold() not in present]:
        raise UserError(
            f"{catalog.raw.name} no longer has the column(s) {list_names(vanished)}. Put them back. To go on "
            "without them, save the catalogue under another name and give that as --catalog: the store then "
            "keeps their values. Nothing was changed."
        )


def _header_shown_by_labels(root: UPath, catalog: Catalog) -> dict[str, Any]:
    """Return what can be known of the last header in a store without snapshots: whether it had labels.

    A column that would give the labels now, and that the store has with other values, did not give them then.
    """
    successor = catalog.found.label
    stated = catalogue_labels(root)
    if stated.is_empty():
        return {"columns": [], "roles": {}}
    if successor is None:
        return {"columns": [], "roles": {"label": "label"}}
    both = stated.join(read_objects(root, [successor]), on="id")
    if successor in both and (class_keys(both[successor]) != both["key"]).sum() > len(both) / 2:
        return {"columns": [successor], "roles": {"label": "label"}}
    return {"columns": [], "roles": {}}


def check_same_batch(root: UPath, table: pl.DataFrame, share_replaced: float | None) -> None:
    """Refuse objects that are known only by row number, if they are evidently not the ones in the store.

    `table` has a row for each of the store's objects, in order. `share_replaced` is the share of the stored
    images or vectors that these objects would replace by different ones. It is None if the store has none to
    compare them with, and then their labels and all their values must agree with the store's.
    """
    stored = read_objects(root, table.columns)
    has_ids_of_its_own = not stored["id"].equals(pl.int_range(len(stored), eager=True).cast(pl.String))
    for column in table.drop("id", "label", *LOCATION_COLUMNS, strict=False):
        if _identifies_rows(column) or share_replaced is None:
            _check_column_agrees(root, column, stored, has_ids_of_its_own)
    if share_replaced is None:
        _check_labels_agree(root, table)
        return
    if share_replaced <= 0.5:
        return
    if mark_names(root) or not _restates_all_labels(root, table):
        raise UserError(
            f"These objects have no ids, and most of them differ from those in the same rows of {root}, "
            f"whose labels or marks would end up on the wrong objects. {_WAY_OUT}"
        )
    log.warning("These objects have no ids, so they replace those in the same rows of %s.", root)


def _identifies_rows(column: pl.Series) -> bool:
    """Return whether a column could be one of ids, or is a right ascension."""
    if column.name == "ra":
        return True
    is_text_or_integer = column.dtype == pl.String or column.dtype.is_integer()
    return is_text_or_integer and not column.has_nulls() and column.is_unique().all()


def _check_column_agrees(
    root: UPath, column: pl.Series, stored: pl.DataFrame, has_ids_of_its_own: bool
) -> None:
    """Refuse a column that has the store's ids in another order, or mostly other values than it had."""
    if column.dtype.is_nested():
        return
    text = column.cast(pl.String)
    if has_ids_of_its_own and text.is_in(stored["id"].implode()).all() and (text != stored["id"]).any():
        raise UserError(
            f"The column {column.name} has the ids of {root} in another order. "
            f"Add --id-column {shlex.quote(column.name)}."
        )
    if column.name not in stored:
        return
    if column.name in ("ra", "dec"):
        differs = (column - stored[column.name]).abs() > 1 / 60
    elif column.dtype.is_float() and stored[column.name].dtype.is_numeric():
        differs = ~column.is_close(stored[column.name], rel_tol=1e-6, nans_equal=True)
    else:
        differs = text != stored[column.name].cast(pl.String)
    if differs.sum() > len(stored) / 2:
        raise UserError(
            f"These objects have no ids, and their {column.name} differs from that of the objects in the "
            f"same rows of {root}, which they would replace. If a column holds ids, put all batches into a "
            "new --store, and name that column with --id-column."
        )


def _check_labels_agree(root: UPath, table: pl.DataFrame) -> None:
    """Refuse a table that gives many labelled objects a label which they have never had."""
    if "label" not in table:
        return
    entries = read_label_log(root).drop_nulls("label")
    ever_given = entries.select("id", key=class_keys(entries["label"]))
    listed = (
        table.select("id", key=class_keys(table["label"])).drop_nulls().join(ever_given, on="id", how="semi")
    )
    if len(listed.join(ever_given, on=["id", "key"], how="anti")) > _MOST_RELABELLED * len(listed):
        raise UserError(
            f"These objects have no ids, and their labels differ from those in the same rows of {root}. "
            "To add a batch, give every object an id, in a new --store. To correct labels, use `store label`."
        )


def _restates_all_labels(root: UPath, table: pl.DataFrame) -> bool:
    """Return whether a table gives every labelled object of the store the label that it has."""
    stored = read_labels(root).select("id", stored="label")
    if "label" not in table:
        return stored.is_empty()
    pairs = stored.join(table.select("id", "label"), on="id", how="left").drop("id").unique()
    return all(class_key(old) == class_key(new or "") for old, new in pairs.rows())
