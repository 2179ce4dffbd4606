"""The objects table: one row per object, in an order that never changes.

Its parts are never rewritten. What is learnt about an object later goes into an amendment.
"""

from collections.abc import Sequence

import polars as pl
from upath import UPath

from store.disk.files import append_part, list_parts, locked, read_parquet
from store.messages.errors import UserError, did_you_mean, list_names

__all__ = [
    "IDENTITY",
    "find_column",
    "find_columns",
    "indices_of",
    "kept_columns",
    "merge_objects",
    "object_columns",
    "read_objects",
    "rows_of",
]

IDENTITY = ("id", "ra", "dec")
"""The columns that every table of results starts with."""

_BASE = pl.DataFrame(schema={"id": pl.String, "ra": pl.Float64, "dec": pl.Float64})
_ROWS_PER_PART = 1_000_000


def read_objects(root: UPath, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """The table, or those of `columns` that it has. `id`, `ra` and `dec` are always there."""
    wanted = None if columns is None else list(dict.fromkeys([*IDENTITY, *columns]))
    tables = [read_parquet(path, wanted) for path in list_parts(root / "objects")]
    table = pl.concat([_BASE, *tables], how="diagonal_relaxed")
    for path in list_parts(root / "amendments"):
        table, amendment = _same_types(table, read_parquet(path, wanted))
        table = table.update(amendment, on="id")
    return table


def object_columns(root: UPath) -> list[str]:
    """The names of the table's columns."""
    names = list(IDENTITY)
    for path in (*list_parts(root / "objects"), *list_parts(root / "amendments")):
        names += read_parquet(path, rows=0).columns
    return list(dict.fromkeys(names))


def find_column(name: str, known: Sequence[str]) -> str | None:
    """The one `known` column that a user means. Letter case and spaces count only to tell two apart."""
    if name in known:
        return name
    alike = [own for own in known if own.casefold().replace(" ", "") == name.casefold().replace(" ", "")]
    return alike[0] if len(alike) == 1 else None


def find_columns(names: Sequence[str], known: Sequence[str], flag: str) -> list[str]:
    """The `known` columns that a `flag` means."""

    def meant(name: str) -> str:
        if (own := find_column(name, known)) is None:
            raise UserError(f"There is no column {name}. Choose {flag} from: {list_names(known, 40)}.")
        return own

    return list(dict.fromkeys(map(meant, names)))


def kept_columns(root: UPath, keep: Sequence[str]) -> list[str]:
    """The store's columns that --keep means."""
    return find_columns(keep, [*object_columns(root), "label"], "--keep") if keep else []


def _same_types(table: pl.DataFrame, other: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give `table` the columns of `other`, and both a type that holds the values of either."""
    table = pl.concat([table, other.clear()], how="diagonal_relaxed")
    return table, other.cast({name: table.schema[name] for name in other.columns})


def merge_objects(root: UPath, objects: pl.DataFrame) -> None:
    """Append the objects whose ids are new, and amend the values of others. A null changes nothing."""
    with locked(root, "tables"):
        known, objects = _same_types(read_objects(root, objects.columns), objects)
        places = indices_of(objects["id"], known["id"])
        old, places = objects.filter(places.is_not_null()), places.drop_nulls()
        differs = pl.DataFrame(
            [new.is_not_null() & new.ne_missing(known[new.name].gather(places)) for new in old]
        )
        if changed := [column.name for column in differs if column.any()]:
            amendment = old.select("id", *map(old.get_column, changed))
            append_part(root / "amendments", amendment.filter(differs.max_horizontal()))
        new = objects.join(known.select("id"), on="id", how="anti", maintain_order="left")
        for part in new.iter_slices(_ROWS_PER_PART):
            append_part(root / "objects", pl.concat([_BASE, part], how="diagonal_relaxed"))


def indices_of(ids: pl.Series, among: pl.Series) -> pl.Series:
    """Each id's place among others that are unique, or null."""
    numbered = among.to_frame("id").with_row_index("place")
    return ids.to_frame("id").join(numbered, on="id", how="left", maintain_order="left")["place"]


def rows_of(objects: pl.DataFrame, ids: Sequence[str]) -> list[int]:
    """The row number of each id."""
    rows = []
    for name in ids:
        row = objects["id"].index_of(name)
        if row is None:
            raise UserError(f'The store has no object "{name}".{_hint(name, objects["id"])}')
        rows.append(row)
    return rows


def _hint(name: str, ids: pl.Series) -> str:
    stem = UPath(name).stem if name.strip("./") else name
    alike = ids.filter(ids.str.contains(stem, literal=True)).head(3)
    if len(alike):
        return f" Did you mean {' or '.join(alike)}?"
    return did_you_mean(name, ids.head(20_000)) or " `store export --out objects.csv` lists the ids."
