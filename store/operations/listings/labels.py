"""Deciding which of a listing's labels are news, so that reading it again never undoes a correction."""

import polars as pl
from upath import UPath

from store.disk.files import locked
from store.messages.errors import list_names
from store.messages.log import log
from store.objects.labels import (
    DATASET,
    class_key,
    class_keys,
    latest_entries,
    read_label_log,
    record_edit,
    unify_spelling,
)
from store.objects.table import read_objects
from store.operations.listings.listing import ObjectListing

__all__ = ["catalogue_labels", "take_labels"]

_IS_FROM_LISTING = (pl.col("origin") == DATASET) | pl.col("origin").str.starts_with("import:")
# An undo or a renaming keeps a label's origin, but is not something that the origin said.
_IS_STATEMENT = _IS_FROM_LISTING & pl.col("undoes").is_null() & pl.col("renamed_from").is_null()


def take_labels(root: UPath, listing: ObjectListing, earlier: pl.DataFrame | None) -> None:
    """Record the labels that are new in a listing. `earlier` has its values from the last reading.

    - A label that has changed in a catalogue replaces the store's, as the most recent word on the object.
    - A label that was blanked there is removed, unless it has been corrected in the store.
    - A folder's name labels a new object. It replaces only a label that also came from a folder.
    """
    with locked(root, "tables"):
        entries = read_label_log(root)
        current = latest_entries(entries)
        statements = entries.filter(_IS_STATEMENT)
        table = listing.table.select("id", "label", key=class_keys(listing.table["label"]))
        table = _joined(table, current.select("id", current="label", is_corrected=~_IS_FROM_LISTING))
        table = table.with_columns(pl.col("is_corrected").fill_null(False))
        table = _joined(table, _keys_by_id(latest_entries(statements), "last_stated"))
        if listing.folder_labels:
            is_news = _is_news_from_folders(root, table)
        else:
            is_news = _is_news_from_catalogue(table, listing.origin, earlier, statements)

        labels = _under_present_names(table["label"], entries, current)
        news = table.with_columns(labels).filter(is_news)
        spelt = news.select("id", unify_spelling(news["label"], current["label"]))
        record_edit(root, spelt.with_columns(origin=pl.lit(listing.origin)), current)
    _report_differences(table.with_columns(key=class_keys(labels)).filter(~is_news))


def catalogue_labels(root: UPath) -> pl.DataFrame:
    """Return the `id` and class `key` of the dataset's labels, or none if all are the names of folders."""
    statements = read_label_log(root).filter(_IS_STATEMENT, origin=DATASET)
    stated = _keys_by_id(latest_entries(statements), "last_stated").drop_nulls()
    from_catalogue = stated.clear() if _was_labelled_by_folder(root, stated).all() else stated
    return from_catalogue.rename({"last_stated": "key"})


def _is_news_from_catalogue(
    table: pl.DataFrame, origin: str, earlier: pl.DataFrame | None, statements: pl.DataFrame
) -> pl.Series:
    """Return a mask of the rows whose label has changed in the catalogue.

    `table` has each row's class now (`key`), the class that any listing gave it last (`last_stated`), and
    whether the store's label came from elsewhere (`is_corrected`). The cases are:

    - The catalogue says what it said before. That is no news.
    - It lists the object for the first time. That is news, unless some listing has given that label before.
    - It gives another label. That is news, unless a listing gave the same one last, and it was corrected
    since. - It has a blank in place of a label. That is news only if the store still has this catalogue's
    label.
    """
    if earlier is None or "label" not in earlier:
        earlier = latest_entries(statements.filter(origin=origin))
    table = _joined(table, _keys_by_id(earlier, "earlier").with_columns(was_listed=True))
    # An object that this catalogue never listed may have had the label from a copy of the catalogue.
    ever_stated = _keys_by_id(statements, "key").unique().with_columns(was_stated=True)
    table = table.join(ever_stated, on=["id", "key"], how="left", maintain_order="left")

    key = pl.col("key")
    has_changed = (
        pl.when(pl.col("was_listed"))
        .then(key.ne_missing(pl.col("earlier")))
        .otherwise(key.is_not_null() & pl.col("was_stated").is_null())
    )
    is_known_already = key.eq_missing(pl.col("last_stated")) & pl.col("is_corrected")
    # A blank withdraws what this catalogue said, and nothing that came from elsewhere.
    is_own_label = ~pl.col("is_corrected") & pl.col("earlier").eq_missing(pl.col("last_stated"))
    return table.select(has_changed & ~is_known_already & (key.is_not_null() | is_own_label)).to_series()


def _is_news_from_folders(root: UPath, table: pl.DataFrame) -> pl.Series:
    """Return a mask of the objects that are new, or that have been moved to another class's folder."""
    key = pl.col("key")
    differs = key.is_not_null() & key.ne_missing(pl.col("last_stated")) & ~pl.col("is_corrected")
    is_news = table.select(differs).to_series()
    relabelled = table.filter(is_news).drop_nulls("last_stated")
    from_catalogue = relabelled["id"].filter(~_was_labelled_by_folder(root, relabelled))
    return is_news & ~table["id"].is_in(from_catalogue.implode())


def _was_labelled_by_folder(root: UPath, table: pl.DataFrame) -> pl.Series:
    """Return whether each object's `last_stated` label names a folder that the store has its file in."""
    objects = read_objects(root, ["file"]) if len(table) else table
    files = objects.select("id", file=pl.col("file" if "file" in objects else "id"))
    rows = _joined(table.select("id", "last_stated"), files).drop("id").iter_rows()
    in_folder = [key in map(class_key, (file or "").split("/")[:-1]) for key, file in rows]
    return pl.Series(in_folder, dtype=pl.Boolean)


def _under_present_names(labels: pl.Series, entries: pl.DataFrame, current: pl.DataFrame) -> pl.Series:
    """Return the labels with the names that `store rename-class` gave their classes.

    A renaming lapses once the old name is in use again, as it is after an undo.
    """
    in_use = set(map(class_key, current["label"].drop_nulls().unique()))
    renamings = entries.drop_nulls("renamed_from").unique("edit", maintain_order=True)
    names = {name: name for name in labels.drop_nulls().unique()}
    for old, new in renamings.select("renamed_from", "label").rows():
        if class_key(old) not in in_use:
            names = {name: new if class_key(now) == class_key(old) else now for name, now in names.items()}
    return labels.cast(pl.String).replace(names) if names else labels.cast(pl.String)


def _report_differences(unchanged: pl.DataFrame) -> None:
    """Say which objects keep a label other than the one that is listed for them."""
    differs = unchanged["key"].is_not_null() & unchanged["key"].ne_missing(class_keys(unchanged["current"]))
    if differs.any():
        log.info(
            "Kept %s label(s) that were changed in the store and differ from the listed ones: %s.",
            f"{differs.sum():,}",
            list_names(unchanged["id"].filter(differs), 3),
        )


def _keys_by_id(labelled: pl.DataFrame, name: str) -> pl.DataFrame:
    return labelled.select("id", class_keys(labelled["label"]).alias(name))


def _joined(table: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    return table.join(other, on="id", how="left", maintain_order="left")
