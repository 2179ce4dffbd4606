"""The source flags, for every command that takes a dataset."""

from typing import Annotated, Any

import typer

from store.options.flags import with_flags

__all__ = ["BackboneFlag", "DeviceFlag", "with_source_flags"]

DeviceFlag = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.", rich_help_panel="Speed")]
BackboneFlag = Annotated[
    str | None, typer.Option(help="Where the recipe's weights are, if they have moved.", show_default=False)
]

_FLAGS: dict[str, tuple[Any, str]] = {
    "catalog": (str | None, "A table of the objects: CSV, TSV, Parquet, FITS, ECSV or VOTable."),
    "id_column": (str | None, "Its column of ids, unless called id, name, objid or the like."),
    "file_column": (str | None, "Its column of file names."),
    "label_column": (str | None, "Its column of classes."),
    "ra_column": (str | None, "Its column of right ascensions."),
    "dec_column": (str | None, "Its column of declinations."),
    "no_labels": (bool, "Take no labels from folders or columns."),
    "bands": (str | None, "Bands from blue to red, as in g,r,i, or planes by number from 1."),
    "hdu": (str | None, "FITS extensions by name or number from 0, as in SCI or 1,3,5; or an HDF5 stack."),
    "cutout": (str | None, "Side to cut out: 64 (pixels), 12arcsec, or 3*COLUMN of the catalogue."),
    "min_cutout": (str | None, "The smallest side to cut out."),
    "stretch": (
        str | None,
        "asinh (the default for FITS), sqrt, minmax, percentile, lupton, legacy, or none (for pictures).",
    ),
    "noise_clip": (float | None, "Blank what is under this many sigmas, as for radio maps."),
    "per_band": (bool, "Stretch each band by itself, which loses the colour."),
}


with_source_flags = with_flags({"Source": _FLAGS})
