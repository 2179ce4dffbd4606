"""`similar`: the objects of a store that look most like some examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from analysis.search.examples import Examples, Ids, Images, example_rows, fetch_absent, load_examples
from analysis.search.filters import where_mask
from analysis.search.positions import Coordinates
from analysis.search.results import Output, caption
from analysis.search.space import SearchSpace
from embedder.models.names import Weights
from embedder.sources.options import source_options
from store.indexes.exact import nearest_in_blocks
from store.indexes.index import open_index
from store.messages.errors import UserError
from store.messages.log import log
from store.options.lengths import parse_angle
from store.options.types import Location

__all__ = ["similar"]

# The query moves beyond the examples by this share of the way from the counter-examples to them.
_COUNTER_EXAMPLE_WEIGHT = 0.5
_DEFAULT_MATCH = "5arcsec"


def similar(
    id: Ids = (),
    *,
    image: Images = (),
    coord: Coordinates = (),
    not_id: Ids = (),
    not_image: Images = (),
    not_coord: Coordinates = (),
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
    """List the objects that look most like some examples, by cosine distance.

    With several examples, the search uses the mean of their vectors. Counter-examples steer it away from
    theirs. Examples that are objects of the store are left out of the result.

    Parameters
    ----------
    id : str or int or list of them, optional
        Examples, by their ids in the store.
    image : str or path or numpy.ndarray or list of them, optional
        Examples, as pictures, FITS files or arrays. They are embedded with the store's recipe.
    coord : str or (float, float) or list of them or astropy.coordinates.SkyCoord, optional
        Examples, as the objects nearest to these positions. Give RA and Dec, in degrees or sexagesimal.
        If the store was made from a cutout service and has no object there, that cutout is fetched.
    not_id : str or int or list of them, optional
        Counter-examples, given like `id`.
    not_image : str or path or numpy.ndarray or list of them, optional
        Counter-examples, given like `image`.
    not_coord : str or (float, float) or list of them or astropy.coordinates.SkyCoord, optional
        Counter-examples, given like `coord`.
    bands : str, optional
        The bands of FITS examples from blue to red, if they are not those of the store.
    hdu : str, optional
        The extensions of FITS examples, if they are not those of the store.
    match : str or float, default '5arcsec'
        How far from a position its object may lie. A plain number is in arcseconds.
    k : int, default 20
        How many objects to list.
    where : str, optional
        An SQL condition on the catalogue's columns, as in "z < 0.1 AND label = 'spiral'". Only the objects
        that meet it are searched.
    columns : str or list of str, optional
        The feature columns to compare, as in "12.cls,12.mean". By default the search vector is compared.
    keep : str or list of str, optional
        Catalogue columns to add to the result.
    store : str or path, optional
        The store. By default it is the one in ``SKYEMBED_STORE``, or else the only ``*.store`` in the working
        folder.
    features : str, optional
        The feature set, which need not be named if the store has only one or a default.
    out : str or path, optional
        A file to write: a table (.csv, .parquet, .fits, .ecsv, .vot) or a contact sheet (.png).
    backbone : str or path or torch.nn.Module, optional
        Where the backbone's weights are now, if they have moved since the store was embedded.
    device : str, default 'auto'
        Where the backbone runs, such as 'cpu' or 'cuda'. 'auto' uses a GPU if there is one.

    Returns
    -------
    polars.DataFrame
        The `id` and cosine `distance` of each match, nearest first, with its position and label if it has
        them.

    Examples
    --------
    >>> matches = skyembed.similar("lens/000", k=3, where="label = 'spiral'", store="demo.store")
    >>> matches["label"].to_list()
    ['spiral', 'spiral', 'spiral']
    >>> matches["distance"].is_sorted()
    True
    """
    if k < 1:
        raise UserError(f"-k must be at least 1, not {k}.")
    if match != _DEFAULT_MATCH:  # Checking an angle loads astropy, which a search by id should not wait for.
        parse_angle(match)
    space = SearchSpace.open(store, features, columns)
    output = Output(space.features, out, keep, tiles=min(k, space.features.rows), inputs=[image, not_image])
    objects = output.read_objects()
    mask = None if where is None else where_mask(space.features, where)

    coord, fetched = fetch_absent(space, objects, coord, match)
    not_coord, not_fetched = fetch_absent(space, objects, not_coord, match)
    positive_rows = example_rows(objects, id, coord, match)
    negative_rows = example_rows(objects, not_id, not_coord, match)
    if in_both := np.intersect1d(positive_rows, negative_rows).tolist():
        raise UserError(f"{objects['id'][in_both[0]]} is both an example and a counter-example. Keep one.")
    options = source_options(bands=bands, hdu=hdu)
    examples = load_examples(space, objects, positive_rows, image, backbone, device, options, fetched)
    counter_examples = load_examples(
        space, objects, negative_rows, not_image, backbone, device, options, not_fetched
    )
    query = _query_vector(examples, counter_examples)

    excluded = np.concatenate([positive_rows, negative_rows])
    distances, rows = _nearest(space, query, k + len(excluded), mask, len(objects))
    is_match = (rows >= 0) & (rows < len(objects)) & ~np.isin(rows, excluded)
    matches = np.flatnonzero(is_match)[:k]
    if not len(matches) and where is not None:
        raise UserError(f"No object with a vector matches --where {where}, but for the examples. Loosen it.")
    if len(matches) < k:
        log.info("There are only %s other object(s) to list.", f"{len(matches):,}")

    table = output.result_table(objects[rows[matches]], pl.DataFrame({"distance": distances[matches]}))
    if output.is_sheet:
        captions = _example_captions(examples, objects, "EXAMPLE")
        captions += _example_captions(counter_examples, objects, "COUNTER-EXAMPLE")
        captions += [(row["id"], caption(f"{row['distance']:.4f}", row)) for row in table.to_dicts()]
        output.write_sheet(captions)
    return table


def _query_vector(examples: Examples, counter_examples: Examples) -> np.ndarray:
    """Return the mean of the examples, moved away from the mean of any counter-examples, as one row."""
    if not len(examples.vectors):
        raise UserError("Say what to look for, with --id ID, --coord RA,DEC or --image FILE.")
    query = examples.vectors.mean(axis=0, keepdims=True)
    if len(counter_examples.vectors):
        query += _COUNTER_EXAMPLE_WEIGHT * (query - counter_examples.vectors.mean(axis=0))
    return query


def _nearest(
    space: SearchSpace, query: np.ndarray, k: int, mask: np.ndarray | None, object_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and rows of the query's `k` nearest neighbours among the rows in `mask`.

    The store's index is used if it holds these vectors. Otherwise every vector is read.
    """
    index = open_index(space.features) if space.is_indexed else None
    vector_count = index.card.vectors if index else len(space.features.done_rows())
    space.features.check_coverage(vector_count, object_count)
    if index:
        distances, rows = index.search(query, k, mask)
    else:
        blocks = space.blocks(None if mask is None else np.flatnonzero(mask))
        distances, rows = nearest_in_blocks(blocks, query, min(k, vector_count))
    return distances[0], rows[0]


def _example_captions(examples: Examples, objects: pl.DataFrame, text: str) -> list[tuple[Any, str]]:
    """Pair each example's id, or its image, with `text` for the contact sheet."""
    ids = objects["id"].gather(examples.rows)
    return [(source, text) for source in (*ids, *examples.images)]
