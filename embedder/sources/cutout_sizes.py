"""The size of each object's cutout, from `--cutout`, `--min-cutout` and the catalogue."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from embedder.images.pixels import BadImage
from embedder.sources.options import SourceOptions
from store.messages.errors import UserError, list_names
from store.objects.catalogs.catalog import Catalog
from store.objects.catalogs.columns import unit_in_name
from store.objects.catalogs.numbers import as_number
from store.options.lengths import Length, SizeRule, parse_size

__all__ = ["CutoutSizes", "place_stamps", "position_of"]


@dataclass(frozen=True)
class CutoutSizes:
    """The `rule` of `--cutout`, which is None for whole images, and the `minimum` of `--min-cutout`."""

    rule: SizeRule | None = None
    minimum: Length | None = None

    @classmethod
    def from_options(cls, options: SourceOptions) -> Self:
        """Return the sizes that the source options ask for."""
        rule = parse_size(options["cutout"]) if options["cutout"] else None
        minimum = Length.parse(options["min_cutout"], "--min-cutout") if options["min_cutout"] else None
        if minimum and not rule:
            raise UserError("--min-cutout goes with --cutout, as in --cutout '3*Maj' --min-cutout 30arcsec.")
        return cls(rule, minimum)

    @property
    def columns(self) -> tuple[str, ...]:
        """The catalogue's column of sizes, if the rule names one."""
        return (self.rule.column,) if self.rule and self.rule.column else ()

    def resolved_in(self, catalog: Catalog) -> tuple[Self, Catalog]:
        """Find the column of sizes in any letter case, and take the catalogue's unit unless one was given.

        Return the sizes with the column's true name and unit, and the catalogue with that column as numbers.
        """
        if self.rule is None or self.rule.column is None:
            return self, catalog
        table = catalog.table
        wanted = self.rule.column
        if wanted in table:
            name = wanted
        else:
            name = next((name for name in table.columns if name.casefold() == wanted.casefold()), wanted)
        sizes = as_number(table[name]) if name in table else None
        if sizes is None or sizes.is_null().all():
            numeric = [column.name for column in table if column.dtype.is_numeric()]
            raise UserError(
                f'{catalog.raw.name} has no numbers in "{wanted}" for --cutout. '
                f"Choose from: {list_names(numeric, 40)}."
            )
        unit = catalog.raw.units.get(name) or unit_in_name(name)
        length = self.rule.length
        if unit and not self.rule.unit_given:
            length = Length.parse(f"{length.value:f}{unit}", f"--cutout, in the unit of {name},")
        return replace(self, rule=SizeRule(length, name)), replace(catalog, table=table.with_columns(sizes))

    def sides(self, location: dict[str, Any]) -> tuple[Length, ...]:
        """Return an object's own cutout size and the minimum size, of which the larger is to be used.

        Either may be absent. There are none if the whole image is to be read.
        """
        if self.rule is None:
            return ()
        minimum = (self.minimum,) if self.minimum else ()
        factor = location[self.rule.column] if self.rule.column else 1
        if factor is not None and factor > 0:
            scaled = replace(self.rule.length, value=self.rule.length.value * factor)
            return (scaled, *minimum)
        if not minimum:
            raise BadImage(f"has no size in {self.rule.column}. Give --min-cutout for such objects")
        return minimum


def position_of(location: dict[str, Any]) -> tuple[float, float] | None:
    """Return the RA and Dec about which an object is cut out, or None if it is the centre of its image."""
    return None if location.get("ra") is None else (location["ra"], location["dec"])


def place_stamps(objects: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    """Return the `place` of each object's stamp: a hash of the `columns` that say where its cutout lies."""
    if not columns:
        return pl.zeros(len(objects), pl.Int64, eager=True).alias("place")
    hashes = (zlib.crc32(repr(cutout).encode()) for cutout in objects.select(columns).iter_rows())
    return pl.Series("place", hashes, dtype=pl.Int64)
