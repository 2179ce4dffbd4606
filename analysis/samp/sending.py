"""`send`: load a table into TOPCAT, Aladin or another program that speaks SAMP."""

import os
from contextlib import suppress
from typing import Any

import polars as pl
from upath import UPath

from analysis.samp.hub import Hub
from analysis.samp.sent_ids import remember_table
from store.disk.layout import locate_store
from store.messages.errors import UserError
from store.messages.log import log
from store.objects.catalogs.catalog import Catalog, read_catalog
from store.objects.catalogs.columns import ColumnNames
from store.objects.table import read_objects
from store.options.types import Location

__all__ = ["send"]


def send(
    table: Any,
    *,
    to: str | None = None,
    name: str | None = None,
    id_column: str | None = None,
    store: Location | None = None,
) -> list[str]:
    """Load a table into TOPCAT, Aladin or any other program on this machine that takes tables over SAMP.

    A row that you then choose in that program opens in the viewer, if `serve` is running.

    Parameters
    ----------
    table : str or path or DataFrame or astropy.table.Table
        A table in any format that a catalogue may have, such as the result of `predict` or `similar`.
    to : str, optional
        The program to send it to, by the start of its name, as in "topcat". By default all get it.
    name : str, optional
        What the program calls the table. By default it is the name of the file.
    id_column : str, optional
        The column of ids, unless it is called id, name, objid or the like.
    store : str or path, optional
        The store whose objects the table lists, which gives positions to a table that has none. By default it
        is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working folder, if there is one.

    Returns
    -------
    list of str
        The names of the programs that have loaded the table.

    Examples
    --------
    >>> matches = skyembed.similar("lens/000", store="demo.store")
    >>> skyembed.send(matches, name="like lens/000")  # doctest: +SKIP
    ['topcat']
    """
    root = _store_if_any(store)
    catalog = read_catalog(table, ColumnNames(id=id_column), bare=True)
    rows = _with_own_names(catalog)
    if root and "id" in rows and "ra" not in rows:
        positions = read_objects(root, [])
        if positions["ra"].count():
            rows = rows.join(positions, on="id", how="left", maintain_order="left")
    if "id" not in rows:
        log.warning(
            "The table has no ids, so its rows cannot open in the viewer. Choose them with --id-column."
        )
    with Hub("skyembed") as hub:
        # Only a store that is named is known to be the one whose objects the table lists.
        table_id = remember_table(
            rows.get_column("id", default=pl.Series(dtype=pl.String)), root if store else None
        )
        default_name = catalog.raw.name if isinstance(table, str | os.PathLike) else "skyembed"
        described = {key.removesuffix("_catalog"): entry for key, entry in catalog.descriptions.items()}
        return hub.load_table(
            rows, name or default_name, table_id, (described | catalog.descriptions, {}), to
        )


def _store_if_any(store: Location | None) -> UPath | None:
    if store is not None:
        return locate_store(store)
    with suppress(UserError):
        return locate_store()
    return None


def _with_own_names(catalog: Catalog) -> pl.DataFrame:
    """Return a catalogue's table, in which results such as `distance` have the names that they came with."""
    table = catalog.table
    original = set(catalog.column_names) - set(table.columns)
    return table.rename({f"{name}_catalog": name for name in original}, strict=False)
