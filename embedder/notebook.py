"""`show`, and tables of objects that a notebook displays with their pictures."""

from collections.abc import Iterable
from html import escape
from typing import Any

import polars as pl
from upath import UPath

from store.disk.layout import absolute_location, locate_store
from store.features.stored import FeatureSet, default_feature_name, feature_names
from store.messages.errors import DamageError, UserError, check_range
from store.messages.printing import cell_text
from store.objects.catalogs.values import name_from_python
from store.objects.table import read_objects, rows_of
from store.options.types import Location

__all__ = ["show", "with_pictures"]

_USUAL_COUNT = 12
_MOST_PICTURES = 400
_SIDE = 128
_MOST_CAPTION_COLUMNS = 3
# Where a table has these columns, they go under the pictures before any others do.
_TELLING_COLUMNS = (
    "label",
    "cluster",
    "prediction",
    "confidence",
    "suggested",
    "distance",
    "novelty",
    "score",
)
_GRID = "display: flex; flex-wrap: wrap; gap: 8px; margin-bottom: 8px"
_FIGURE = f"width: {_SIDE}px; margin: 0; font-size: 11px; line-height: 1.3; overflow-wrap: anywhere"


class PicturedTable(pl.DataFrame):
    """A polars table that a notebook displays under the pictures of some of its objects.

    A table that is derived from it, or unpickled, has no pictures.
    """

    _pictured: tuple[pl.DataFrame, str, str | None] | None = (
        None  # The rows to show, their store and feature set.
    )

    def _repr_html_(self, **options: Any) -> str:
        table = super()._repr_html_(**options)
        if self._pictured is None:
            return table
        try:
            return _pictures_html(*self._pictured) + table
        except (UserError, DamageError, OSError) as error:
            return f"{table}<p><small>No pictures: {escape(str(error))}</small></p>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pl.DataFrame, (), self.__getstate__()


def with_pictures(
    table: pl.DataFrame, root: UPath, features: str | None = None, shown: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Return a table of a store's objects, with pictures of the rows `shown`, or else of its first ones."""
    pictured = PicturedTable(table)
    shown = table.head(_USUAL_COUNT) if shown is None else shown.head(_MOST_PICTURES)
    pictured._pictured = (shown, absolute_location(root), features)
    return pictured


def show(
    objects: pl.DataFrame | Iterable[str | int] | str | int,
    *,
    top: int = 24,
    store: Location | None = None,
    features: str | None = None,
) -> pl.DataFrame:
    """Return a table of objects that a notebook displays with their pictures.

    The results of searches and predictions do that already. Use this after sorting or filtering one.

    Parameters
    ----------
    objects : polars.DataFrame or str or int or list of them
        A table with the column `id`, or the ids themselves.
    top : int, default 24
        How many of the first objects get a picture, up to 400.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    features : str, optional
        The feature set whose stretch and bands are shown. By default it is the store's default.

    Returns
    -------
    polars.DataFrame
        The same table, or one of the ids.

    Examples
    --------
    >>> shown = skyembed.show(["lens/000", "spiral/000"], store="demo.store")
    >>> shown._repr_html_().count("<img")
    2
    """
    check_range("top", top, 1, _MOST_PICTURES)
    root = locate_store(store)
    if not isinstance(objects, pl.DataFrame):
        if hasattr(objects, "columns"):
            raise UserError("Give show a polars table, or the column of ids of any other table.")
        ids = [objects] if isinstance(objects, str | int) else objects
        objects = pl.DataFrame({"id": [name_from_python(one) for one in ids]}, {"id": pl.String})
    if "id" not in objects:
        raise UserError("The table needs the column id, which says whose pictures to show.")
    rows_of(read_objects(root, []), objects["id"].head(top).cast(pl.String).to_list())  # This checks the ids.
    return with_pictures(objects, root, features, objects.head(top))


def _pictures_html(table: pl.DataFrame, store: str, features: str | None) -> str:
    """Return HTML for the pictures of a table's objects, each above its id and a few of its values."""
    from embedder.images.render import jpeg_url
    from embedder.sources.stored import stored_dataset, tiles_of

    root = locate_store(store)
    feature_set = FeatureSet(root, features or default_feature_name(root) or feature_names(root)[0])
    tiles = tiles_of(stored_dataset(feature_set), table["id"].cast(pl.String).to_list(), crop=1, size=_SIDE)
    telling = [name for name in _TELLING_COLUMNS if name in table]
    columns = (telling or table.drop("id", "ra", "dec", strict=False).columns)[:_MOST_CAPTION_COLUMNS]
    figures = []
    for tile, row in zip(tiles, table.to_dicts(), strict=True):
        if tile.picture is None:
            picture = f"<i>{escape(tile.problem)}</i>"
        else:
            picture = f'<img alt="" src="{jpeg_url(tile.picture)}">'
        values = "".join(
            f"<br>{escape(f'{name}: {cell_text(row[name])}')}" for name in columns if row[name] is not None
        )
        caption = f"<figcaption><b>{escape(tile.title)}</b>{values}</figcaption>"
        figures.append(f'<figure style="{_FIGURE}">{picture}{caption}</figure>')
    return f'<div style="{_GRID}">{"".join(figures)}</div>'
