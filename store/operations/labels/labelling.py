"""`store label`: adding or correcting labels or grades from a table, by id or by position."""

from dataclasses import dataclass
from typing import Any

import polars as pl
from upath import UPath

from store.disk.layout import read_manifest
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.messages.notebook import as_html
from store.objects.catalogs.catalog import Catalog, read_catalog
from store.objects.catalogs.columns import ColumnNames
from store.objects.file_names import match_names
from store.objects.groups import arcseconds, sky_vectors
from store.objects.labels import class_keys, read_labels, write_labels
from store.objects.table import read_objects
from store.operations.labels.fair_samples import warn_of_top_ranks, with_origins
from store.operations.labels.further_columns import keep_further_columns
from store.operations.labels.graders import Graders, report_grades
from store.options.lengths import parse_angle

__all__ = ["LabelResult", "label_from"]

_DEFAULT_MATCH = "2arcsec"


@dataclass(frozen=True)
class LabelResult:
    """What `Store.label` did with the rows of a table.

    Attributes
    ----------
    rows : int
        The number of rows in the table.
    matched : int
        The number of rows that have a label and matched an object.
    changed : int
        The number of objects whose label is new or different.
    blank : int
        The number of rows without a label, which changed nothing.
    unmatched : polars.DataFrame
        The rows that have a label but matched no object, each with its ``reason``.
    replaced : int
        The number of the changed objects that had another label before.
    columns : list of str
        The table's further columns that were added to the objects.
    """

    rows: int
    matched: int
    changed: int
    blank: int
    unmatched: pl.DataFrame
    replaced: int
    columns: list[str]

    def _repr_html_(self) -> str:
        title = f"{self.matched:,} of {self.rows:,} rows matched, and changed {self.changed:,} label(s)"
        return as_html(title, (self.unmatched.columns, self.unmatched.iter_rows()))


def label_from(
    root: UPath,
    table: Any,
    requested: ColumnNames,
    match: str | float | None,
    value: str | None,
    graders: Graders,
    *,
    train_only: bool,
) -> LabelResult:
    """Match a table's rows to a store's objects, and record their labels. `Store.label` has the details."""
    catalog = read_catalog(table, requested, bare=value is not None)
    if value is None and requested.label is None:
        catalog = graders.with_grades_found(catalog)
    log.info("%s", catalog.note)
    rows = catalog.table
    labels = _labels_of_rows(catalog, requested, value)
    if graders and not labels.count():
        raise UserError(f"{catalog.found.label} is blank in every row. Name the grades with --label-column.")
    objects = read_objects(root, ["file"])
    by_position = match is not None or not ("id" in rows or "file" in rows)
    if by_position:
        radius = _DEFAULT_MATCH if match is None else str(match)
        object_rows, reasons = _match_by_position(catalog, objects, radius)
    else:
        object_rows, reasons = _match_by_name(root, catalog, objects)

    labelled = pl.DataFrame({"id": objects["id"].gather(object_rows), "label": labels})
    labelled = labelled.with_columns(graders.columns(catalog, labels)).drop_nulls()
    matched = len(labelled)
    if by_position:
        labelled = _extend_to_same_position(labelled, objects)
    _check_no_conflicts(labelled, catalog)

    before = read_labels(root)
    entries = labelled.unique(labelled.drop("label").columns, maintain_order=True)
    entries = with_origins(root, entries, catalog.raw.name, train_only=train_only)
    changes = write_labels(root, entries)
    columns = []
    if graders:
        report_grades(catalog, graders, entries, before)
    else:
        columns = keep_further_columns(root, catalog, objects["id"].gather(object_rows))
        if changes.replaced:
            log.info("If these are another person's grades, undo that, and give each file its --grader NAME.")
    if changes.added and not train_only:
        warn_of_top_ranks(root, entries["id"].filter(~entries["id"].is_in(before["id"].implode())))

    unmatched = rows.with_columns(reason=reasons).filter(object_rows.is_null() & labels.is_not_null())
    return LabelResult(
        rows=len(rows),
        matched=matched,
        changed=changes.added + changes.replaced,
        blank=labels.null_count(),
        unmatched=unmatched,
        replaced=changes.replaced,
        columns=columns,
    )


def _labels_of_rows(catalog: Catalog, requested: ColumnNames, value: str | None) -> pl.Series:
    """Return each row's label: `value` if that is given, or else the catalogue's."""
    if value is not None:
        if requested.label or not value.strip():
            raise UserError(
                "--value is one label for every row. Give it a class's name, and no --label-column."
            )
        return pl.repeat(value, len(catalog.table), eager=True)
    if "label" not in catalog.table:
        raise UserError(
            f"{catalog.raw.name} has no label column. It has: {list_names(catalog.table.columns, 40)}. "
            "Choose one with --label-column, or give every row one label with --value."
        )
    return catalog.table["label"]


def _extend_to_same_position(labelled: pl.DataFrame, objects: pl.DataFrame) -> pl.DataFrame:
    """Give each label to all the objects at exactly the matched one's position, which are equally near."""
    positions = objects.select("id", "ra", "dec")
    labelled_positions = labelled.join(positions, on="id").drop("id")
    return labelled_positions.join(positions, on=["ra", "dec"]).select(labelled.columns)


def _check_no_conflicts(labelled: pl.DataFrame, catalog: Catalog) -> None:
    """Refuse rows that give one object, for one grader, labels that are not spellings of one class."""
    graders = class_keys(labelled["grader"].str.to_lowercase()) if "grader" in labelled else pl.lit("")
    keyed = labelled.with_columns(key=class_keys(labelled["label"]), grader_key=graders)
    conflicts = keyed.filter(pl.col("key").n_unique().over("id", "grader_key") > 1)
    if conflicts.is_empty():
        return
    first = conflicts.filter(id=conflicts["id"][0], grader_key=conflicts["grader_key"][0])
    if "grader" in labelled:
        advice = f"They are all from {first['grader'][0]}. Keep one row for each object and grader."
    else:
        advice = "Keep one row for each object, or name the column of graders with --grader-column."
    raise UserError(
        f"{catalog.raw.name} gives {first['id'][0]} the labels {list_names(first['label'].unique().sort())} "
        f"({conflicts['id'].n_unique():,} object(s) have such a clash). {advice}"
    )


def _match_by_name(root: UPath, catalog: Catalog, objects: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Return the row of `objects` that each catalogue row names, or null, and the reason to give if null."""
    folder = UPath(read_manifest(root)["source"].get("root") or "").name
    columns = [catalog.table[role] for role in ("id", "file") if role in catalog.table]
    # Whichever column matches more rows is used for all of them, so that a mistyped id is reported.
    candidates = [match_names(column, objects, folder) for column in columns]
    object_rows = min(candidates, key=pl.Series.null_count)
    if object_rows.is_null().all():
        advice = "Choose a column with --id-column"
        if "ra" in catalog.table:
            advice += " or match by position with --match 2arcsec"
        raise UserError(
            f"No row of {catalog.raw.name} names an object of the store. It has "
            f"{list_names(columns[0].head(3))}, and the store has {list_names(objects['id'].head(3))}. "
            f"{advice}."
        )
    return object_rows, pl.repeat("no single object has this name", len(object_rows), eager=True)


def _match_by_position(catalog: Catalog, objects: pl.DataFrame, match: str) -> tuple[pl.Series, pl.Series]:
    """Return each row's nearest object within the angle `match`, or null, and the reason to give if null."""
    from scipy.spatial import KDTree

    radius = parse_angle(match)
    if "ra" not in catalog.table:
        raise UserError(
            f"{catalog.raw.name} has no positions to match by. Name them with --ra-column and --dec-column, "
            "or match by --id-column, without --match."
        )
    positioned = objects.with_row_index("row").drop_nulls(["ra", "dec"])
    if positioned.is_empty():
        raise UserError("The store has no positions. Match by id, or embed with a --catalog that has them.")

    has_position = catalog.table["ra"].is_not_null()
    ra = catalog.table["ra"].fill_null(0).to_numpy()
    dec = catalog.table["dec"].fill_null(0).to_numpy()
    tree = KDTree(sky_vectors(positioned["ra"].to_numpy(), positioned["dec"].to_numpy()))
    chords, nearest = tree.query(sky_vectors(ra, dec))
    separations = pl.Series(arcseconds(chords))
    too_far = pl.format("the nearest object is {} arcsec away", separations.round(1))
    result = pl.select(
        row=pl.when(has_position & (separations <= radius)).then(positioned["row"].gather(nearest)),
        reason=pl.when(has_position).then(too_far).otherwise(pl.lit("has no position")),
    )
    return result["row"], result["reason"]
