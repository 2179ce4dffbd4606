"""`store label`: adding or correcting labels from a table, by id or by position."""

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
from store.objects.labels import write_labels
from store.objects.table import read_objects
from store.options.lengths import parse_angle

__all__ = ["LabelResult", "label_from"]

_DEFAULT_MATCH = "2arcsec"


@dataclass(frozen=True)
class LabelResult:
    """How many rows `matched` an object, `changed` its label or were `blank`, and the `unmatched` rows."""

    rows: int
    matched: int
    changed: int
    blank: int
    unmatched: pl.DataFrame

    def _repr_html_(self) -> str:
        title = f"{self.matched:,} of {self.rows:,} rows matched, and changed {self.changed:,} label(s)"
        return as_html(title, (self.unmatched.columns, self.unmatched.iter_rows()))


def label_from(
    root: UPath, table: Any, wanted: ColumnNames, match: str | float | None, value: str | None
) -> LabelResult:
    """A blank label changes nothing. Rows that give one object different labels are refused."""
    catalog = read_catalog(table, wanted, bare=value is not None)
    log.info("%s", catalog.note)
    rows = catalog.table
    if value is not None and (wanted.label or not value.strip()):
        raise UserError("--value is one label for every row. Give it a class's name, and no --label-column.")
    if value is None and "label" not in rows:
        raise UserError(
            f"{catalog.raw.name} has no label column. It has: {list_names(rows.columns, 40)}. Choose one with "
            "--label-column, or give every row one label with --value."
        )
    labels = rows["label"] if value is None else pl.repeat(value, len(rows), eager=True)
    objects = read_objects(root, ["file"])
    by_position = match is not None or not ("id" in rows or "file" in rows)
    if not by_position:
        places, reasons = _by_name(root, catalog, objects)
    else:
        places, reasons = _by_position(catalog, objects, _DEFAULT_MATCH if match is None else str(match))

    found = pl.DataFrame({"id": objects["id"].gather(places), "label": labels}).drop_nulls()
    matched = len(found)
    if by_position:  # Objects at the very same position are equally near.
        placed = objects.select("id", "ra", "dec")
        found = found.join(placed, on="id").drop("id").join(placed, on=["ra", "dec"]).select("id", "label")
    spellings = pl.col("label").str.to_lowercase().n_unique().over("id")
    if len(clashing := found.filter(spellings > 1)):
        first = clashing.filter(pl.col("id") == clashing["id"][0])
        raise UserError(
            f"{catalog.raw.name} gives {first['id'][0]} the labels {list_names(first['label'].unique().sort())} "
            f"({clashing['id'].n_unique():,} object(s) have such a clash). Keep one row for each object."
        )
    changed = write_labels(root, found.unique("id", maintain_order=True), f"table:{catalog.raw.name}")
    unmatched = rows.with_columns(reason=reasons).filter(places.is_null() & labels.is_not_null())
    return LabelResult(len(rows), matched, changed, labels.null_count(), unmatched)


def _by_name(root: UPath, catalog: Catalog, objects: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    folder = UPath(read_manifest(root)["source"].get("root") or "").name
    columns = [catalog.table[role] for role in ("id", "file") if role in catalog.table]
    places = match_names(columns[0], objects, folder)
    # Only a column as a whole gives way to the other, so that a mistyped id is reported.
    if len(columns) > 1:
        places = min(places, match_names(columns[1], objects, folder), key=pl.Series.null_count)
    if places.is_null().all():
        by_position = " or match by position with --match 2arcsec" * ("ra" in catalog.table)
        raise UserError(
            f"No row of {catalog.raw.name} names an object of the store. It has "
            f"{list_names(columns[0].head(3))}, and "
            f"the store has {list_names(objects['id'].head(3))}. Choose a column with --id-column{by_position}."
        )
    return places, pl.repeat("no single object has this name", len(places), eager=True)


def _by_position(catalog: Catalog, objects: pl.DataFrame, match: str) -> tuple[pl.Series, pl.Series]:
    from scipy.spatial import KDTree

    radius = parse_angle(match)
    if "ra" not in catalog.table:
        raise UserError(
            f"{catalog.raw.name} has no positions to match by. Name them with --ra-column and --dec-column, "
            "or match by --id-column, without --match."
        )
    placed = objects.with_row_index("row").drop_nulls(["ra", "dec"])
    if placed.is_empty():
        raise UserError("The store has no positions. Match by id, or embed with a --catalog that has them.")
    known = catalog.table["ra"].is_not_null()
    ra, dec = (catalog.table[name].fill_null(0).to_numpy() for name in ("ra", "dec"))
    chords, nearest = KDTree(sky_vectors(placed["ra"].to_numpy(), placed["dec"].to_numpy())).query(
        sky_vectors(ra, dec)
    )
    apart = pl.Series(arcseconds(chords))
    far = pl.format("the nearest object is {} arcsec away", apart.round(1))
    result = pl.select(
        place=pl.when(known & (apart <= radius)).then(placed["row"].gather(nearest)),
        reason=pl.when(known).then(far).otherwise(pl.lit("has no position")),
    )
    return result["place"], result["reason"]
