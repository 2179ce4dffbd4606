"""The objects table: one row per object, in an order that never changes.

Later changes to an object's values are saved as amendments, which are applied when the table is read. A file
is rewritten only to blank a value.
"""

from collections.abc import Mapping, Sequence

import polars as pl
from upath import UPath

from store.disk.files import append_part, list_parts, locked, read_parquet, write_parquet
from store.messages.errors import UserError, did_you_mean, list_names

__all__ = [
    "IDENTITY",
    "blank_values",
    "find_column",
    "find_columns",
    "indices_of",
    "merge_objects",
    "object_columns",
    "read_objects",
    "rows_of",
    "with_common_types",
]

IDENTITY = ("id", "ra", "dec")
"""The columns that every table of results starts with."""

_EMPTY = pl.DataFrame(schema={"id": pl.String, "ra": pl.Float64, "dec": pl.Float64})
_ROWS_PER_PART = 1_000_000
# Looking for similar spellings is slow, so only this many ids are compared.
_IDS_SEARCHED_FOR_TYPOS = 20_000


def read_objects(root: UPath, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Return the objects table: `id`, `ra`, `dec`, and those of `columns` that it has, or else all."""
    wanted = None if columns is None else list(dict.fromkeys([*IDENTITY, *columns]))
    parts = [read_parquet(path, wanted) for path in list_parts(root / "objects")]
    table = pl.concat([_EMPTY, *parts], how="diagonal_relaxed")
    for path in list_parts(root / "amendments"):
        table, amendment = with_common_types(table, read_parquet(path, wanted))
        table = table.update(amendment, on="id")
    return table


def object_columns(root: UPath) -> list[str]:
    """Return the names of the objects table's columns."""
    names = list(IDENTITY)
    for path in (*list_parts(root / "objects"), *list_parts(root / "amendments")):
        names += read_parquet(path, rows=0).columns
    return list(dict.fromkeys(names))


def find_column(name: str, known: Sequence[str]) -> str | None:
    """Return the `known` column that a user means, or None. Case and spaces count only to tell two apart."""
    if name in known:
        return name
    key = name.casefold().replace(" ", "")
    matches = [column for column in known if column.casefold().replace(" ", "") == key]
    return matches[0] if len(matches) == 1 else None


def find_columns(names: Sequence[str], known: Sequence[str], flag: str) -> list[str]:
    """Return the `known` columns that a user named with `flag`, each once. An unknown name is refused."""
    columns = []
    for name in names:
        column = find_column(name, known)
        if column is None:
            raise UserError(f"There is no column {name}. Choose {flag} from: {list_names(known, 40)}.")
        columns.append(column)
    return list(dict.fromkeys(columns))


def with_common_types(table: pl.DataFrame, other: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return both tables in types that hold the values of either. `table` gains the columns of `other`."""
    table = pl.concat([table, other.clear()], how="diagonal_relaxed")
    schema = table.schema  # polars builds it anew on every access.
    return table, other.cast({name: schema[name] for name in other.columns})


def merge_objects(root: UPath, objects: pl.DataFrame) -> None:
    """Append the objects whose ids are new, and amend the values of the others. A null changes nothing."""
    with locked(root, "tables"):
        stored, objects = with_common_types(read_objects(root, objects.columns), objects)
        _amend(root, stored, objects)
        new = objects.join(stored.select("id"), on="id", how="anti", maintain_order="left")
        for part in new.iter_slices(_ROWS_PER_PART):
            append_part(root / "objects", pl.concat([_EMPTY, part], how="diagonal_relaxed"))


def _amend(root: UPath, stored: pl.DataFrame, objects: pl.DataFrame) -> None:
    """Save an amendment with the rows and columns in which `objects` differ from the `stored` ones."""
    stored_rows = indices_of(objects["id"], stored["id"])
    existing = objects.filter(stored_rows.is_not_null())
    stored_rows = stored_rows.drop_nulls()
    differs = pl.DataFrame(
        [
            column.is_not_null() & column.ne_missing(stored[column.name].gather(stored_rows))
            for column in existing
        ]
    )
    changed_columns = [column.name for column in differs if column.any()]
    if changed_columns:
        # Columns are passed as series, because polars would read some names as patterns.
        amendment = existing.select("id", *map(existing.get_column, changed_columns))
        append_part(root / "amendments", amendment.filter(differs.max_horizontal()))


def blank_values(root: UPath, ids_by_column: Mapping[str, pl.Series]) -> None:
    """Set some objects' values to null. `ids_by_column` has the ids of the objects for each column.

    A null in an amendment changes nothing, so the value is taken out of every file that has one. The oldest
    file goes first. If the process dies, each object therefore has either its latest value or none.
    """
    if not ids_by_column:
        return
    with locked(root, "tables"):
        for path in (*list_parts(root / "objects"), *list_parts(root / "amendments")):
            part = read_parquet(path)
            blanked = []
            for name in ids_by_column.keys() & part.columns:
                is_blanked = part["id"].is_in(ids_by_column[name].implode()) & part[name].is_not_null()
                if is_blanked.any():
                    blanked.append(part[name].clear(len(part)).zip_with(is_blanked, part[name]))
            if blanked:
                write_parquet(path, part.with_columns(blanked))


def indices_of(ids: pl.Series, among: pl.Series) -> pl.Series:
    """Return the index of each id in `among`, which must have no repeats, or null if it is not there.

    The series is named `index`.
    """
    numbered = among.to_frame("id").with_row_index("index")
    return ids.to_frame("id").join(numbered, on="id", how="left", maintain_order="left")["index"]


def rows_of(objects: pl.DataFrame, ids: Sequence[str]) -> list[int]:
    """Return the row number of each id that a user gave. An unknown id is refused, with a suggestion."""
    rows = []
    for object_id in ids:
        row = objects["id"].index_of(object_id)
        if row is None:
            raise UserError(f'The store has no object "{object_id}".{_suggest_ids(object_id, objects["id"])}')
        rows.append(row)
    return rows


def _suggest_ids(unknown: str, ids: pl.Series) -> str:
    """Return a sentence that suggests ids like an unknown one, or else says how to list them all."""
    stem = UPath(unknown).stem if unknown.strip("./") else unknown
    containing = ids.filter(ids.str.contains(stem, literal=True)).head(3)
    if len(containing):
        return f" Did you mean {' or '.join(containing)}?"
    suggestion = did_you_mean(unknown, ids.head(_IDS_SEARCHED_FOR_TYPOS))
    return suggestion or " `store export --out objects.csv` lists the ids."
