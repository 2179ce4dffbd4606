"""`pick`: choosing the objects that are most useful to label next.

The method is a form of uncertainty herding (arXiv:2412.20644). A labelled object *covers* another by
their cosine similarity. Each pick is the object that adds most to the cover of all, doubtful ones above all.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from analysis.search.filters import searchable_rows
from analysis.search.results import Output
from analysis.search.space import SearchSpace
from analysis.search.whitening import whitener
from store.indexes.exact import ExactIndex
from store.messages.errors import UserError, check_range
from store.messages.log import log
from store.objects.labels import with_labels
from store.options.types import Location

__all__ = ["doubt_of", "pick", "pick_rows"]

_MOST_PICKS = 2000
# Picks are made among a random sample of the unlabelled objects, and the most doubtful of the others.
_SAMPLE_SIZE = 4000
_MOST_DOUBTFUL = 1000
_MOST_LABELLED = 20_000
_MEANINGS = {"rank": "Place in the order of usefulness, counting from 1"}


def pick(
    *,
    n: int = 20,
    head: Location | None = None,
    padded: bool = False,
    where: str | None = None,
    columns: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    store: Location | None = None,
    features: str | None = None,
    out: Location | None = None,
) -> pl.DataFrame:
    """Choose the unlabelled objects that are most useful to label: typical, and unlike the labelled ones.

    They are no random sample. So give their labels with ``train_only``, if you have others to test on.

    Parameters
    ----------
    n : int, default 20
        How many objects to pick, up to 2,000.
    head : str or path or FitResult, optional
        A classifier. The objects that it is unsure of are then preferred.
    padded : bool, default False
        Also take the padded cutouts from the edge of a mosaic.
    where : str, optional
        An SQL condition on the catalogue's columns, as in "z < 0.1". Only the objects that meet it are taken.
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

    Returns
    -------
    polars.DataFrame
        The `id` and `rank` of each pick, the most useful first. Any first part of the list is varied too.

    Examples
    --------
    >>> picks = skyembed.pick(n=3, store="demo.store")
    >>> picks["rank"].to_list()
    [1, 2, 3]
    """
    check_range("-n", n, 1, _MOST_PICKS)
    space = SearchSpace.open(store, features, columns)
    output = Output(space.features, out, keep, tiles=n)
    rows = searchable_rows(space.features, where, padded=padded)
    objects = output.read_objects()
    is_labelled = with_labels(space.features.root, objects.select("id"))["label"].is_not_null().to_numpy()
    doubt = None if head is None else _doubt_of_head(head, space, objects)
    picked = pick_rows(space, rows, is_labelled, n, doubt)
    if len(picked) < n:
        log.info("There are only %s unlabelled object(s).", f"{len(picked):,}")

    table = output.result_table(objects[picked], pl.select(rank=pl.int_range(1, len(picked) + 1)), _MEANINGS)
    if output.is_sheet:
        output.write_sheet([(row["id"], f"pick {row['rank']}") for row in table.to_dicts()])
    return table


def doubt_of(probabilities: Sequence[pl.Series]) -> np.ndarray:
    """Return how close each object's two likeliest classes are, from 0 to 1. It is 0 without a prediction."""
    first = second = np.zeros(len(probabilities[0]), np.float32)
    for column in probabilities:
        values = column.fill_null(0).to_numpy()
        first, second = np.maximum(first, values), np.maximum(second, np.minimum(first, values))
    return np.where(first > 0, 1 - first + second, 0) ** 2


def pick_rows(
    space: SearchSpace, rows: np.ndarray, is_labelled: np.ndarray, count: int, doubt: np.ndarray | None
) -> np.ndarray:
    """Return up to `count` of the unlabelled `rows`, the most useful first.

    `is_labelled`, and any `doubt`, have a value for every row of the store.
    """
    unlabelled = rows[~is_labelled[rows]]
    if not len(unlabelled):
        raise UserError("Every object has a label already, so there is none to pick.")
    candidates, vectors = space.sample(unlabelled, _SAMPLE_SIZE)
    whiten = whitener(vectors)
    if doubt is not None:
        most_doubtful = unlabelled[np.argsort(-doubt[unlabelled], kind="stable")[:_MOST_DOUBTFUL]]
        candidates, vectors = space.read(np.union1d(candidates, most_doubtful))
    vectors = whiten(vectors)

    cover = np.zeros(len(candidates), np.float32)
    labelled = np.intersect1d(np.flatnonzero(is_labelled), space.features.done_rows())
    if len(labelled):
        to_labelled, _ = ExactIndex(whiten(space.sample(labelled, _MOST_LABELLED)[1])).search(vectors, 1)
        cover = (1 - to_labelled[:, 0]).clip(min=0)
    weights = np.ones_like(cover) if doubt is None else doubt[candidates].astype(np.float32)
    return candidates[_greatest_gains(vectors @ vectors.T, cover, weights, count)]


def _greatest_gains(likeness: np.ndarray, cover: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """Return, one after another, the indices of the objects that add most to the weighted sum of `cover`."""

    def gains_from(covered: np.ndarray) -> np.ndarray:
        return weights[covered] @ (likeness[covered] - cover[covered, None]).clip(min=0)

    gains = gains_from(np.arange(len(cover))).astype(np.float64)
    chosen = []
    for _ in range(min(count, len(cover))):
        best = int(gains.argmax())
        chosen.append(best)
        better_covered = np.flatnonzero(likeness[best] > cover)
        gains -= gains_from(better_covered)
        cover[better_covered] = likeness[best, better_covered]
        gains += gains_from(better_covered)
        gains[best] = -np.inf
    return chosen


def _doubt_of_head(head: Location, space: SearchSpace, objects: pl.DataFrame) -> np.ndarray:
    from heads.predict import predict

    predictions = predict(head, store=space.features.root)
    if "confidence" not in predictions:
        raise UserError("--head takes a classifier, and this one predicts numbers.")
    by_row = objects.select("id").join(predictions, on="id", how="left", maintain_order="left")
    return doubt_of(by_row.select(pl.selectors.starts_with("p_")).get_columns())
