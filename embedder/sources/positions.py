"""Listing the objects of a dataset that covers the sky, which are the positions of a catalogue."""

import polars as pl

from embedder.sources.base import PROBLEM
from embedder.sources.cutout_sizes import CutoutSizes
from embedder.sources.options import SourceOptions, column_names
from store.messages.errors import UserError, list_names
from store.objects.catalogs.catalog import Catalog, position_names, read_catalog

__all__ = ["list_positions"]


def list_positions(dataset: str, options: SourceOptions) -> tuple[pl.DataFrame, Catalog, CutoutSizes]:
    """Return an object for each row of the catalogue, the catalogue itself, and the sizes of the cutouts."""
    if options["catalog"] is None or not options["cutout"]:
        raise UserError(
            f"{dataset} needs positions and a size, as in --catalog targets.csv --cutout 30arcsec."
        )
    catalog = read_catalog(options["catalog"], column_names(options))
    sizes, catalog = CutoutSizes.from_options(options).resolved_in(catalog)
    table = catalog.table.rename({"file": "file_catalog"}, strict=False)
    if "ra" not in table:
        raise UserError(
            f"{catalog.raw.name} has no positions. It has: {list_names(catalog.column_names, 40)}. "
            "Choose them with --ra-column and --dec-column."
        )
    if "id" not in table:
        table = table.with_columns(position_names(table))
    catalog.check_ids(table["id"])
    problem = pl.when(pl.col("ra").is_null()).then(pl.lit("has no position"))
    return table.select("id", pl.exclude("id"), problem.alias(PROBLEM)), catalog, sizes
