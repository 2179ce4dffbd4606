"""A catalogue in the store's terms."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from store.messages.errors import UserError, list_names
from store.objects.catalogs.columns import ColumnNames
from store.objects.catalogs.formats import Raw, load
from store.objects.catalogs.text import LINE
from store.objects.catalogs.values import as_degrees, as_label, as_name, has_decimal_commas, inferred

__all__ = ["Catalog", "from_raw", "position_names", "read_catalog"]

# Names that mean something in a store or in its exports. A user's column of such a name gets a suffix.
_TAKEN = {
    *("id", "file", "label", "ra", "dec", "index", "fixed_split", "padded"),
    *("state", "reason", "embedding", "distance", "novelty", "rank", "row", "done", "pixel_hash", "_problem"),
}


@dataclass(frozen=True)
class Catalog:
    """`table` has those of `id`, `file`, `label`, `ra` and `dec` that were `found`, and all other columns."""

    table: pl.DataFrame
    found: ColumnNames
    raw: Raw

    @property
    def note(self) -> str:
        """Which columns were taken."""
        taken = ", ".join(f"{role} = {name}" for role, name in self.found.by_role().items())
        return f"Columns of {self.raw.name}: {taken or 'none that are known'}"

    def for_rows(self, count: int, ids: pl.Series | None, what: str) -> pl.DataFrame:
        """The table in step with `count` images or vectors: by `ids` if both have some, else in order."""
        if len(self.table) != count:
            raise UserError(
                f"{self.raw.name} has {len(self.table):,} rows, and there are {count:,} {what}. It "
                "needs one row "
                "for each. To label only some, leave it out and use `store label`."
            )
        if "id" not in self.table:
            return self.table
        self.check_ids(self.table["id"])
        if ids is None:
            return self.table
        if len(absent := ids.filter(~ids.is_in(self.table["id"].implode()))):
            raise UserError(
                f"The {what} have ids of their own, and {self.raw.name} lacks {list_names(absent, 3)}. "
                "Choose its column of the same ids with --id-column."
            )
        return ids.to_frame("id").join(self.table, on="id", maintain_order="left")

    def check_ids(self, ids: pl.Series) -> None:
        """Refuse ids, one for each row, that are blank or repeated."""
        if ids.has_nulls():
            raise UserError(f"{self.raw.where(ids.is_null())} has no id. Fill it in, or remove the row.")
        repeated = ids.is_duplicated()
        if repeated.any():
            names = ids.filter(repeated).unique(maintain_order=True)
            lines = self.raw.table[LINE].filter(ids == names[0])
            raise UserError(
                f"{self.raw.name} has duplicate ids: {list_names(names, 5)}. The first is in "
                f"{'lines' if self.raw.is_text else 'rows'} {list_names(lines, 5)}. Remove the repeats, or choose "
                "a unique column with --id-column."
            )


def read_catalog(catalog: Any, wanted: ColumnNames, *, bare: bool = False) -> Catalog:
    """Read a file or a table in memory. If `bare`, a list without a header is taken as ids."""
    return from_raw(load(catalog, wanted, bare=bare), wanted)


def from_raw(raw: Raw, wanted: ColumnNames) -> Catalog:
    """Find and convert the columns of a loaded table."""
    if raw.table.is_empty():
        raise UserError(f"{raw.name} has no rows. Add a line for each object.")
    titles = [title for title in raw.table.columns if title != LINE]
    found = wanted.find(titles, raw.name)
    commas = raw.is_text and has_decimal_commas(raw.table)
    roles, columns = found.by_role(), []
    for role, title in roles.items():
        if role in ("ra", "dec"):
            columns.append(as_degrees(raw, title, role).alias(role))
        else:
            columns.append((as_label if role == "label" else as_name)(raw, title).alias(role))
    for title in titles:
        name = f"{title}_catalog" if title.casefold() in _TAKEN else title
        while name != title and name in titles:
            name += "_"
        if title not in roles.values():
            columns.append(
                (inferred(raw.table[title], commas) if raw.is_text else _plain(raw.table[title])).alias(name)
            )
        elif name == title and title not in (found.ra, found.dec):
            columns.append(as_name(raw, title).alias(name))
    table = pl.DataFrame(columns)
    if found.ra and (half := table["ra"].is_null() != table["dec"].is_null()).any():
        raise UserError(f"{raw.where(half)} has half a position. Give both RA and Dec, or neither.")
    return Catalog(table, found, Raw(raw.name, raw.table.select(LINE), raw.is_text, raw.units))


def _plain(column: pl.Series) -> pl.Series:
    """Types that every export format can hold."""
    if isinstance(column.dtype, pl.Struct):
        return column.struct.json_encode()
    return column.cast(pl.String) if isinstance(column.dtype, pl.Categorical | pl.Enum) else column


def position_names(table: pl.DataFrame) -> pl.Series:
    """Names such as J100100.00+023000.0, with digits cut and not rounded, as the IAU asks."""

    def digits(count: pl.Expr, per_second: int) -> pl.Expr:
        count = (count + 1e-5).floor().cast(pl.Int64)
        seconds = count // per_second
        whole = seconds // 3600 * 10_000 + seconds // 60 % 60 * 100 + seconds % 60
        fraction = (count % per_second).cast(pl.String).str.zfill(len(str(per_second)) - 1)
        return whole.cast(pl.String).str.zfill(6) + "." + fraction

    ra, dec = pl.col("ra"), pl.col("dec")
    sign = pl.when(dec < 0).then(pl.lit("-")).otherwise(pl.lit("+"))
    return table.select(id="J" + digits(ra % 360 * 24_000, 100) + sign + digits(dec.abs() * 36_000, 10))["id"]
