"""`rank`: order a store by what its user finds interesting, and propose what to look at next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from analysis.search.filters import searchable
from analysis.search.interest import learn_interest
from analysis.search.marking import given_marks
from analysis.search.novelty_scores import NoveltyScorer
from analysis.search.results import Output, caption
from analysis.search.shortlist import shortlist
from analysis.search.space import SearchSpace
from store.messages.errors import check_range, list_names
from store.messages.log import log
from store.messages.progress import progress
from store.objects.marks import mark_names, read_marks, write_marks
from store.options.types import Location

__all__ = ["rank"]

_SAMPLE = 4096


def rank(
    *,
    yes: Any = (),
    no: Any = (),
    forget: Any = (),
    marks: Any = None,
    question: str = "interesting",
    propose: int = 10,
    padded: bool = False,
    where: str | None = None,
    columns: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    store: Location | None = None,
    features: str | None = None,
    out: Location | None = None,
) -> pl.DataFrame:
    """Every object's `score`, `rank` and `mark`, the most interesting first. `next` numbers those to see.

    `yes`, `no` and `forget` are ids, and `marks` is a table of `id` and `mark`. All are saved in the store
    under `question`, beside those of earlier calls.
    """
    check_range("--propose", propose, 1, 10_000)
    space = SearchSpace.open(store, features, columns)
    root, output = space.features.root, Output(space.features, out, keep, tiles=propose)
    rows, objects = searchable(space.features, where, padded=padded), output.objects()
    if (others := mark_names(root)) and question not in others:
        log.info('"%s" is a new question. The store has marks for: %s.', question, list_names(others))
    if len(news := given_marks(objects, yes, no, forget, marks)):
        write_marks(root, question, news)
    mark = objects.select("id").join(read_marks(root, question), on="id", how="left", maintain_order="left")[
        "mark"
    ]

    marked, examples = space.read(mark.is_not_null().arg_true().to_numpy().astype(np.int64))
    if mark.count() > len(marked):
        log.warning(
            "%s marked object(s) have no vector, and teach nothing.", f"{mark.count() - len(marked):,}"
        )
    sample = space.sample(rows, _SAMPLE)[1]
    oddness, liked = (
        NoveltyScorer(np.arange(len(sample)), sample, "knn", 10, own=True),
        mark.gather(marked).to_numpy().astype(bool),
    )
    interest, blocks = learn_interest(sample, oddness, examples, liked), []
    with progress("Scoring", len(rows)) as advance:
        for found, vectors in space.blocks(rows):
            blocks.append((found, interest(vectors)))
            advance(len(found))
    rows, scores = map(np.concatenate, zip(*blocks, strict=True))
    order = np.argsort(-scores, kind="stable")
    rows, scores = rows[order], scores[order]

    answers = pl.select(
        score=pl.Series(scores),
        rank=pl.int_range(1, len(rows) + 1),
        next=_proposals(space, rows, marked, liked, oddness, propose),
        mark=mark.gather(rows).replace_strict(
            {True: "yes", False: "no"}, default=None, return_dtype=pl.String
        ),
    )
    table = output.table(objects[rows], answers)
    if output.is_sheet:
        proposed = table.drop_nulls("next").to_dicts()
        output.draw([(row["id"], caption(f"{row['score']:.3f}", row)) for row in proposed])
    return table


def _proposals(
    space: SearchSpace,
    rows: np.ndarray,
    marked: np.ndarray,
    liked: np.ndarray,
    oddness: NoveltyScorer,
    count: int,
) -> pl.Series:
    """Number the first that are neither marked, nor repeats of a marked or proposed one.

    Look-alikes of a yes are what is wanted, so only its near copies are passed over.
    """

    def radii(places: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        wide = oddness(vectors).radii * ~np.isin(places, np.flatnonzero(liked))
        return np.maximum(wide, oddness.radius)

    unmarked = np.flatnonzero(~np.isin(rows, marked))
    queue = np.r_[marked, rows[unmarked]]
    places = shortlist(space, queue, radii, len(marked) + count).places - len(marked)
    chosen, numbers = unmarked[places[places >= 0][:count]], np.zeros(len(rows), int)
    numbers[chosen] = np.arange(len(chosen)) + 1
    return pl.Series(numbers).replace(0, None)
