"""`similar`: the objects of a store that look most like some examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from analysis.search.examples import Examples, example_rows, with_vectors
from analysis.search.filters import matching
from analysis.search.results import Output, caption
from analysis.search.space import SearchSpace
from embedder.models.names import Weights
from embedder.sources.options import (
    source_options,
)
from store.indexes.exact import nearest_in_blocks
from store.indexes.index import Index, open_index
from store.messages.errors import UserError
from store.messages.log import log
from store.options.lengths import parse_angle
from store.options.types import Location

__all__ = ["similar"]

# How far the query moves on from the examples, as a share of the way from the counter-examples to them.
_PUSH = 0.5
_DEFAULT_MATCH = "5arcsec"


def similar(
    id: Any = (),
    *,
    image: Any = (),
    coord: Any = (),
    not_id: Any = (),
    not_image: Any = (),
    not_coord: Any = (),
    bands: str | None = None,
    hdu: str | None = None,
    match: str | float = _DEFAULT_MATCH,
    k: int = 20,
    where: str | None = None,
    columns: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    store: Location | None = None,
    features: str | None = None,
    out: Location | None = None,
    backbone: Weights = None,
    device: str = "auto",
) -> pl.DataFrame:
    """The `k` nearest objects by cosine `distance`, nearest first, among those that pass the SQL in `where`.

    The examples are objects by `id` or by `coord` (RA and Dec, or a SkyCoord), which are left out of the
    result, and `image` files or arrays. Give one of each or a list; several are averaged. Those under
    `not_id`, `not_image` and `not_coord` are counter-examples. `out` is a table or a picture.
    """
    if k < 1:
        raise UserError(f"-k must be at least 1, not {k}.")
    if match != _DEFAULT_MATCH:  # Reading an angle loads astropy, which a search by id should not wait for.
        parse_angle(match)
    space = SearchSpace.open(store, features, columns)
    output = Output(space.features, out, keep, tiles=min(k, space.features.rows))
    objects, among = output.objects(), None if where is None else matching(space.features.root, where)
    rows = [example_rows(objects, *given, match) for given in ((id, coord), (not_id, not_coord))]
    for row in np.intersect1d(rows[0], rows[1]).tolist():
        raise UserError(f"{objects['id'][row]} is both an example and a counter-example. Keep one.")
    like, unlike = (
        with_vectors(space, objects, *given, backbone, device, source_options(bands=bands, hdu=hdu))
        for given in zip(rows, (image, not_image), strict=True)
    )
    if not len(like.vectors):
        raise UserError("Say what to look for, with --id ID, --coord RA,DEC or --image FILE.")
    query = like.vectors.mean(axis=0, keepdims=True)
    if len(unlike.vectors):
        query += _PUSH * (query - unlike.vectors.mean(axis=0))

    given, index = np.concatenate(rows), open_index(space.features) if space.is_indexed else None
    distances, found = _search(space, index, query, k + len(given), among, len(objects))
    others = np.flatnonzero((found >= 0) & (found < len(objects)) & ~np.isin(found, given))[:k]
    if not len(others) and where is not None:
        raise UserError(f"No object with a vector matches --where {where}, but for the examples. Loosen it.")
    if len(others) < k:
        log.info("There are only %s other object(s) to list.", f"{len(others):,}")
    table = output.table(objects[found[others]], pl.DataFrame({"distance": distances[others]}))
    if output.is_sheet:
        shown = [*_captioned(like, objects, "EXAMPLE"), *_captioned(unlike, objects, "COUNTER-EXAMPLE")]
        output.draw(
            [*shown, *((row["id"], caption(f"{row['distance']:.4f}", row)) for row in table.to_dicts())]
        )
    return table


def _search(
    space: SearchSpace, index: Index | None, query: np.ndarray, k: int, among: np.ndarray | None, objects: int
) -> tuple[np.ndarray, np.ndarray]:
    count = index.card.vectors if index else len(space.features.done_rows())
    space.features.check_coverage(count, objects)
    if index:
        distances, rows = index.search(query, k, among)
    else:
        blocks = space.blocks(None if among is None else np.flatnonzero(among))
        distances, rows = nearest_in_blocks(blocks, query, min(k, count))
    return distances[0], rows[0]


def _captioned(examples: Examples, objects: pl.DataFrame, text: str) -> list[tuple[Any, str]]:
    return [(shown, text) for shown in (*objects["id"].gather(examples.rows), *examples.images)]
