"""The ids in each table that was sent, by which a viewer knows the object that is chosen in it."""

import re
import uuid
from contextlib import suppress
from pathlib import Path

import polars as pl
from upath import UPath

from embedder.sources.cache import cache_folder, make_cache_folder
from store.disk.files import read_parquet, write_parquet
from store.disk.layout import read_manifest

__all__ = ["ids_of_rows", "remember_table"]

_ANY_STORE = "any"


def remember_table(ids: pl.Series, root: UPath | None) -> str:
    """Keep a table's `ids`, and return an id for the table. Only viewers of `root` follow it, if given."""
    table_id = f"skyembed-{_tag_of(root) if root else _ANY_STORE}-{uuid.uuid4().hex}"
    make_cache_folder(_path_of(table_id).parent)
    write_parquet(UPath(_path_of(table_id)), ids.to_frame("id"))
    return table_id


def ids_of_rows(table_id: str, rows: list[int], root: UPath) -> list[str]:
    """Return the ids in some rows of a table, or none if it was not sent for the store at `root`."""
    if re.fullmatch(f"skyembed-({_tag_of(root)}|{_ANY_STORE})-[0-9a-f]+", table_id):
        with suppress(FileNotFoundError):
            ids = read_parquet(UPath(_path_of(table_id)))["id"]
            return ids.gather([row for row in rows if row < len(ids)]).drop_nulls().to_list()
    return []


def _tag_of(root: UPath) -> str:
    return read_manifest(root)["uid"][:8]


def _path_of(table_id: str) -> Path:
    return cache_folder() / "sent" / f"{table_id}.parquet"
