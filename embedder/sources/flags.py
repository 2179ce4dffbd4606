"""The flags that say how a dataset is listed and shown."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, TypedDict

from upath import UPath

from embedder.images.stretch import STRETCHES
from store.disk.layout import absolute_location
from store.messages.errors import UserError, check_choice, check_keywords
from store.objects.catalogs.columns import ColumnNames
from store.options.lengths import Length, parse_size
from store.options.values import drop_unset, split_commas

__all__ = ["LISTING", "READING", "SHOWING", "Flags", "SourceFlags"]

LISTING = ("catalog", "id_column", "file_column", "label_column", "no_labels", "ra_column", "dec_column")
"""These belong to a store's source. The rest belong to a recipe."""
READING = ("bands", "hdu", "cutout", "min_cutout")
SHOWING = ("stretch", "noise_clip", "per_band")


class SourceFlags(TypedDict, total=False):
    """The keyword arguments of every function that takes a dataset. Each has a flag of the same name."""

    catalog: Any
    id_column: str | None
    file_column: str | None
    label_column: str | None
    no_labels: bool
    ra_column: str | None
    dec_column: str | None
    bands: str | Sequence[str | int] | None
    hdu: str | int | Sequence[str | int] | None
    cutout: str | int | None
    min_cutout: str | int | None
    stretch: str | None
    noise_clip: float | None
    per_band: bool
    ids: Sequence[str] | None
    labels: Sequence[str | None] | None


@dataclass(frozen=True)
class Flags:
    """`SourceFlags`, checked, and each in one spelling."""

    catalog: Any = None
    id_column: str | None = None
    file_column: str | None = None
    label_column: str | None = None
    no_labels: bool = False
    ra_column: str | None = None
    dec_column: str | None = None
    bands: str | None = None
    hdu: str | None = None
    cutout: str | None = None
    min_cutout: str | None = None
    stretch: str | None = None
    noise_clip: float | None = None
    per_band: bool = False
    ids: Sequence[str] | None = None
    labels: Sequence[str | None] | None = None

    @classmethod
    def checked(cls, source: SourceFlags) -> Self:
        """Refuse what cannot be right, whatever the data."""
        check_keywords(source, SourceFlags)
        values: dict[str, Any] = drop_unset(source)
        for name in values.keys() & {"bands", "hdu"}:
            values[name] = ",".join(split_commas(values[name]) or ()) or None
        if "cutout" in values:
            values["cutout"] = str(parse_size(str(values["cutout"])))
        if "min_cutout" in values:
            values["min_cutout"] = str(Length.parse(str(values["min_cutout"]), "--min-cutout"))
        if "stretch" in values:
            values["stretch"] = values["stretch"].lower()
            check_choice("--stretch", values["stretch"], STRETCHES)
        if not values.get("noise_clip", 1) > 0:
            raise UserError("--noise-clip is a number of sigmas above zero, as in --noise-clip 3.")
        if isinstance(values.get("catalog"), str | os.PathLike | UPath):
            values["catalog"] = absolute_location(values["catalog"])
        return cls(**values)

    @property
    def columns(self) -> ColumnNames:
        """The catalogue's columns that were asked for."""
        return ColumnNames(
            self.id_column, self.file_column, self.label_column, self.ra_column, self.dec_column
        )

    def given(self, names: Sequence[str]) -> dict[str, Any]:
        """Those of `names` that are set."""
        return drop_unset({name: getattr(self, name) for name in names})

    def over(self, defaults: Any, names: Sequence[str]) -> Self:
        """Take from `defaults`, a mapping or a dataclass, those of `names` that are not set."""
        defaults = defaults if isinstance(defaults, dict) else asdict(defaults)
        return replace(self, **{**{n: defaults[n] for n in names if n in defaults}, **self.given(names)})
