"""`novelty`: how far each object lies from the rest of its store, or from a store of known objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from analysis.search.filters import searchable_rows
from analysis.search.novelty_scores import METHODS, NoveltyScorer, NoveltyScores
from analysis.search.results import Output, caption
from analysis.search.shortlist import NOT_A_REPEAT, Shortlist, find_groups, make_shortlist
from analysis.search.space import SearchSpace
from store.disk.layout import read_manifest
from store.messages.errors import UserError, check_choice, check_range
from store.messages.progress import progress
from store.objects.table import read_objects
from store.options.types import Location

__all__ = ["novelty"]

# Groups are looked for among this many of the most novel objects, not counting repeats.
_GROUPED = 200
_DEFAULT_TILES = 24


def novelty(
    *,
    method: str = "knn",
    k: int = 10,
    reference: Location | None = None,
    sample: int = 20_000,
    top: int | None = None,
    padded: bool = False,
    where: str | None = None,
    columns: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    store: Location | None = None,
    features: str | None = None,
    out: Location | None = None,
) -> pl.DataFrame:
    """Score every object by how unusual it is, and list the most unusual first.

    Each object is compared with a fixed sample of the searched objects, or of the `reference` store. Near
    copies count once in that sample, so that an artefact that occurs many times still stands out.

    Parameters
    ----------
    method : str, default 'knn'
        The score: 'knn' (the mean cosine distance to the `k` nearest neighbours), 'mahalanobis' or
        'isolation-forest'.
    k : int, default 10
        How many neighbours 'knn' averages over.
    reference : str or path, optional
        A store of known objects to compare with. By default the store is compared with itself.
    sample : int, default 20000
        The most objects to compare with.
    top : int, optional
        Return only this many objects, and leave out repeats. By default every object is returned.
    padded : bool, default False
        Also search the padded cutouts from the edge of a mosaic.
    where : str, optional
        An SQL condition on the catalogue's columns, as in "z < 0.1 AND label = 'spiral'". Only the objects
        that meet it are searched.
    columns : str or list of str, optional
        The feature columns to compare, as in "12.cls,12.mean". By default the search vector is compared. In
        an adapted feature set it is the unadapted columns, since an oddity may lie outside the adapted axes.
        "search" then chooses the adapted search vector.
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
        Each object's `id`, `novelty` and `rank`, which is 1 for the most unusual. `neighbours` names the
        three most similar ordinary objects. `repeat_of` names a nearly identical object higher in the list,
        and `repeats` counts those lower in it. `group` numbers the sets of three or more objects that are
        closer to each other than to any ordinary object.

    Examples
    --------
    >>> unusual = skyembed.novelty(store="demo.store", top=5)
    >>> len(unusual)
    5
    >>> unusual.select("id", "rank").row(0)
    ('oddity_bright_star', 1)
    """
    method = method.lower().replace("_", "-")
    check_choice("--method", method, METHODS)
    check_range("-k", k, 1, 1000)
    check_range("--sample", sample, 2, 200_000)
    if top is not None:
        check_range("--top", top, 1, 10_000)
    space = SearchSpace.open(store, features, columns).unadapted()
    tiles = top or _DEFAULT_TILES
    output = Output(space.features, out, keep, tiles=tiles, inputs=[reference])
    rows = searchable_rows(space.features, where, padded=padded)

    reference_space = space if reference is None else space.in_reference_store(reference)
    reference_root = reference_space.features.root
    same_store = read_manifest(reference_root)["uid"] == read_manifest(space.features.root)["uid"]
    if reference is None:
        reference_rows = rows
    else:
        reference_rows = searchable_rows(reference_space.features, None, padded=padded)
    if len(reference_rows) < 2:
        raise UserError("Novelty needs two objects to compare with, and there is only one. Embed more.")
    scorer = NoveltyScorer(
        *reference_space.sample(reference_rows, sample), method, k, same_store=same_store, objects=len(rows)
    )
    rows, scored = _score_and_sort(space, rows, scorer)

    objects = output.read_objects()
    reference_ids = objects["id"] if reference is None else read_objects(reference_root, [])["id"]
    length = max(top or 0, _GROUPED)
    shortlist = make_shortlist(space, rows, lambda indices, _: scored.repeat_radii[indices], length)
    listed = np.arange(len(rows)) if top is None else shortlist.indices[:top]
    results = _result_columns(listed, rows, scored, shortlist, objects["id"], reference_ids)
    table = output.result_table(objects[rows[listed]], results)
    if output.is_sheet:
        drawn = table.filter(pl.col("repeat_of").is_null()).head(tiles).to_dicts()
        output.write_sheet([(row["id"], caption(_summary(row), row)) for row in drawn])
    return table


def _score_and_sort(
    space: SearchSpace, rows: np.ndarray, scorer: NoveltyScorer
) -> tuple[np.ndarray, NoveltyScores]:
    """Score `rows`, and return them and their scores with the most novel first."""
    row_blocks = []
    score_blocks = []
    with progress("Scoring", len(rows)) as advance:
        for block_rows, vectors in space.blocks(rows):
            row_blocks.append(block_rows)
            score_blocks.append(scorer(vectors))
            advance(len(block_rows))
    scores = np.concatenate([block.scores for block in score_blocks])
    order = np.argsort(-scores, kind="stable")
    scored = NoveltyScores(
        scores=scores[order],
        neighbours=np.concatenate([block.neighbours for block in score_blocks])[order],
        to_ordinary=np.concatenate([block.to_ordinary for block in score_blocks])[order],
        repeat_radii=np.concatenate([block.repeat_radii for block in score_blocks])[order],
    )
    return np.concatenate(row_blocks)[order], scored


def _result_columns(
    listed: np.ndarray,
    rows: np.ndarray,
    scored: NoveltyScores,
    shortlist: Shortlist,
    ids: pl.Series,
    reference_ids: pl.Series,
) -> pl.DataFrame:
    """Return the result's own columns for the objects at the indices `listed` of the ranking `rows`."""
    originals = shortlist.repeat_of
    is_repeat = originals != NOT_A_REPEAT

    groups = np.zeros(len(rows), np.int32)
    grouped = shortlist.indices[:_GROUPED]
    groups[grouped] = find_groups(shortlist.vectors[:_GROUPED], scored.to_ordinary[grouped])
    groups = np.where(is_repeat, groups[originals], groups)  # A repeat joins the group of its original.

    repeat_counts = np.bincount(originals[is_repeat], minlength=len(rows))
    original_rows = np.where(is_repeat, rows[originals], NOT_A_REPEAT)
    neighbour_ids = [reference_ids.gather(column) for column in scored.neighbours[listed].T]
    return pl.select(
        novelty=pl.Series(scored.scores[listed]),
        rank=pl.Series(listed + 1),
        group=pl.Series(groups[listed]).replace(0, None),
        repeats=pl.Series(repeat_counts[listed]),
        repeat_of=ids.gather(pl.Series(original_rows[listed]).replace(NOT_A_REPEAT, None)),
        neighbours=pl.concat_str(neighbour_ids, separator="|"),
    )


def _summary(row: dict[str, Any]) -> str:
    """Return an object's score, group and number of repeats, as a contact sheet shows them."""
    text = f"{row['novelty']:.3f}"
    if row["group"]:
        text += f", group {row['group']}"
    if row["repeats"]:
        text += f", +{row['repeats']}"
    return text
