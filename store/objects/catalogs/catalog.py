"""Reading a catalogue into a table with the store's standard columns: id, file, label, ra and dec."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from store.disk.column_forms import Descriptions
from store.messages.errors import UserError, list_names
from store.objects.catalogs.columns import ColumnNames
from store.objects.catalogs.formats.loading import load_table
from store.objects.catalogs.numbers import decimal_marks, infer_types
from store.objects.catalogs.raw_table import LINE, RawTable
from store.objects.catalogs.units import standard_spelling
from store.objects.catalogs.values import as_degrees, as_label, as_name

__all__ = ["Catalog", "position_names", "read_catalog"]

# Names that mean something in a store or in its exports. A user's column of such a name gets a suffix.
_RESERVED_NAMES = {
    "id",
    "file",
    "label",
    "ra",
    "dec",
    "index",
    "fixed_split",
    "padded",
    "state",
    "reason",
    "embedding",
    "distance",
    "novelty",
    "rank",
    "row",
    "done",
    "pixel_hash",
    "_problem",
}


@dataclass(frozen=True)
class Catalog:
    """A catalogue that has been read and checked.

    Attributes
    ----------
    table : polars.DataFrame
        Those of `id`, `file`, `label`, `ra` and `dec` that were found, and then the other columns.
    found : ColumnNames
        What the catalogue itself calls those standard columns.
    raw : RawTable
        The catalogue's name, units and line numbers, for messages. Its other columns have been dropped.
    column_names : tuple of str
        The names of all the columns, as the catalogue itself has them.
    requested : ColumnNames
        The columns that the user named.
    """

    table: pl.DataFrame
    found: ColumnNames
    raw: RawTable
    column_names: tuple[str, ...]
    requested: ColumnNames

    @property
    def note(self) -> str:
        """A line for the log that says which column was taken for each role."""
        taken = ", ".join(f"{role} = {name}" for role, name in self.found.by_role().items())
        return f"Columns of {self.raw.name}: {taken or 'none that are known'}"

    @property
    def descriptions(self) -> Descriptions:
        """The unit, description and UCD of those columns that have any, under their names in `table`."""
        units = {unit: standard_spelling(unit) for unit in set(self.raw.units.values())}
        roles = {name: role for role, name in self.found.by_role().items()}
        names = set(self.column_names)
        described = {}
        for name in self.column_names:
            # A position has been converted to degrees, and an id or a label to text.
            unit = None if name in roles else units.get(self.raw.units.get(name, ""))
            entry = {"unit": unit, "description": self.raw.descriptions.get(name)}
            entry["ucd"] = None if name in roles else self.raw.ucds.get(name)
            if any(entry.values()):
                new_name = roles.get(name) or _unreserved_name(name, names)
                described[new_name] = {key: value for key, value in entry.items() if value}
        return described

    def for_rows(self, count: int, ids: pl.Series | None, what: str) -> pl.DataFrame:
        """Return the table with a row for each of `count` images or vectors, which messages call `what`.

        If these have `ids` and so does the catalogue, rows are matched by id. Otherwise they are in order.
        """
        if len(self.table) != count:
            raise UserError(
                f"{self.raw.name} has {len(self.table):,} rows, and there are {count:,} {what}. It "
                "needs one row for each. To label only some, leave it out and use `store label`."
            )
        if "id" not in self.table:
            return self.table
        self.check_ids(self.table["id"])
        if ids is None:
            return self.table
        absent = ids.filter(~ids.is_in(self.table["id"].implode()))
        if len(absent):
            raise UserError(
                f"The {what} have ids of their own, and {self.raw.name} lacks {list_names(absent, 3)}. "
                "Choose its column of the same ids with --id-column."
            )
        return ids.to_frame("id").join(self.table, on="id", maintain_order="left")

    def check_ids(self, ids: pl.Series) -> None:
        """Refuse blank or repeated ids. There must be an id for each row of the catalogue, in order."""
        if ids.has_nulls():
            raise UserError(f"{self.raw.where(ids.is_null())} has no id. Fill it in, or remove the row.")
        is_repeated = ids.is_duplicated()
        if is_repeated.any():
            repeated = ids.filter(is_repeated).unique(maintain_order=True)
            lines = self.raw.table[LINE].filter(ids == repeated[0])
            raise UserError(
                f"{self.raw.name} has duplicate ids: {list_names(repeated, 5)}. The first is in "
                f"{self.raw.row_word}s {list_names(lines, 5)}. Remove the repeats, or choose a unique "
                "column with --id-column."
            )


def read_catalog(catalog: Any, requested: ColumnNames, *, bare: bool = False) -> Catalog:
    """Read a catalogue file or a table in memory, and find and convert its standard columns.

    `requested` has the column names that the user gave. With `bare`, a list without a header is taken as ids.
    """
    raw = load_table(catalog, requested, bare=bare)
    if raw.table.is_empty():
        raise UserError(f"{raw.name} has no rows. Add a line for each object.")
    names = [name for name in raw.table.columns if name != LINE]
    ra, dec = raw.position or (None, None)
    found = replace(requested, ra=requested.ra or ra, dec=requested.dec or dec).find(names, raw.name)
    columns = [_standard_column(raw, name, role) for role, name in found.by_role().items()]
    columns += _other_columns(raw, names, found)
    table = pl.DataFrame(columns)
    if found.ra:
        is_incomplete = table["ra"].is_null() != table["dec"].is_null()
        if is_incomplete.any():
            where = raw.where(is_incomplete)
            raise UserError(f"{where} has half a position. Give both RA and Dec, or neither.")
    lines_only = replace(raw, table=raw.table.select(LINE))
    return Catalog(table, found, lines_only, tuple(names), requested)


def _standard_column(raw: RawTable, name: str, role: str) -> pl.Series:
    """Return the column `name`, converted for its role and named after that role."""
    if role in ("ra", "dec"):
        return as_degrees(raw, name, role).alias(role)
    if role == "label":
        return as_label(raw, name).alias(role)
    return as_name(raw, name).alias(role)


def _other_columns(raw: RawTable, names: list[str], found: ColumnNames) -> list[pl.Series]:
    """Return the columns to keep beside the standard ones.

    These are the columns without a role. The id, file and label columns are also kept as text under their
    original names, unless those are reserved.
    """
    with_role = found.by_role().values()
    others = pl.DataFrame([column for column in raw.table if column.name not in (LINE, *with_role)])
    typed = infer_types(others, decimal_marks(raw)) if raw.is_text else map(_as_exportable, others)
    by_name = {column.name: column for column in typed}
    all_names = set(names)
    columns = []
    for name in names:
        new_name = _unreserved_name(name, all_names)
        if name in by_name:
            columns.append(by_name[name].alias(new_name))
        elif new_name == name and name not in (found.ra, found.dec):
            columns.append(as_name(raw, name).alias(name))
    return columns


def _unreserved_name(name: str, all_names: set[str]) -> str:
    """Return a column's name, with a suffix if it is reserved."""
    if name.casefold() not in _RESERVED_NAMES:
        return name
    new_name = f"{name}_catalog"
    while new_name in all_names:
        new_name += "_"
    return new_name


def _as_exportable(column: pl.Series) -> pl.Series:
    """Return a column in a type that every export format can hold."""
    if isinstance(column.dtype, pl.Struct):
        return column.struct.json_encode()
    if isinstance(column.dtype, pl.Categorical | pl.Enum | pl.Binary):
        return column.cast(pl.String, strict=False)
    if isinstance(column.dtype, pl.Duration):
        return column.dt.to_string()
    return column


def position_names(table: pl.DataFrame) -> pl.Series:
    """Return ids such as J100100.00+023000.0 for positions. As the IAU asks, they are truncated."""
    ra = pl.col("ra")
    dec = pl.col("dec")
    # A degree is 24,000 hundredths of a second of time, or 36,000 tenths of an arcsecond.
    ra_digits = _sexagesimal_digits(ra % 360 * 24_000, ticks_per_second=100)
    dec_digits = _sexagesimal_digits(dec.abs() * 36_000, ticks_per_second=10)
    sign = pl.when(dec < 0).then(pl.lit("-")).otherwise(pl.lit("+"))
    return table.select(id="J" + ra_digits + sign + dec_digits)["id"]


def _sexagesimal_digits(ticks: pl.Expr, ticks_per_second: int) -> pl.Expr:
    """Format an angle as HHMMSS.ss or DDMMSS.s. A tick is the fraction of a second in the last digit."""
    # The small offset keeps floating-point error from truncating an exact value to the one below.
    ticks = (ticks + 1e-5).floor().cast(pl.Int64)
    seconds = ticks // ticks_per_second
    whole = seconds // 3600 * 10_000 + seconds // 60 % 60 * 100 + seconds % 60
    decimals = len(str(ticks_per_second)) - 1
    fraction = (ticks % ticks_per_second).cast(pl.String).str.zfill(decimals)
    return whole.cast(pl.String).str.zfill(6) + "." + fraction
