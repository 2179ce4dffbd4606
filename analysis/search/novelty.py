"""`novelty`: how far each object lies from the rest of its store, or from a store of known things."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from analysis.search.filters import searchable
from analysis.search.novelty_scores import METHODS, NoveltyScorer
from analysis.search.results import Output, caption
from analysis.search.shortlist import groups_of, shortlist
from analysis.search.space import SearchSpace
from store.disk.layout import read_manifest
from store.messages.errors import UserError, check_choice, check_range
from store.messages.progress import progress
from store.objects.table import read_objects
from store.options.types import Location

__all__ = ["novelty"]

_GROUPED, _DRAWN = 200, 24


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
    """Every object's `novelty`, the most novel first, at `rank` 1. With `top`, only so many, without repeats.

    Objects are compared with a `sample` of those that pass `where`, or of the `reference` store. `method` is
    knn (the mean cosine distance to `k` neighbours), mahalanobis or isolation-forest.
    """
    check_choice("--method", method := method.lower().replace("_", "-"), METHODS)
    check_range("-k", k, 1, 1000)
    check_range("--sample", sample, 2, 200_000)
    check_range("--top", 1 if top is None else top, 1, 10_000)
    space = SearchSpace.open(store, features, columns)
    output = Output(space.features, out, keep, tiles=top or _DRAWN)
    rows = searchable(space.features, where, padded=padded)
    known = space if reference is None else space.of_reference(reference)
    own = read_manifest(known.features.root)["uid"] == read_manifest(space.features.root)["uid"]
    compared = rows if reference is None else searchable(known.features, None, padded=padded)
    if len(compared) < 2:
        raise UserError("Novelty needs two objects to compare with, and there is only one. Embed more.")
    rows, scores, neighbours, gaps, radii = _ranked(
        space, rows, NoveltyScorer(*known.sample(compared, sample), method, k, own=own)
    )

    objects = output.objects()
    known_ids = objects["id"] if reference is None else read_objects(known.features.root, [])["id"]
    short = shortlist(space, rows, lambda places, _: radii[places], max(top or 0, _GROUPED))
    groups = np.zeros(len(rows), np.int32)
    groups[short.places[:_GROUPED]] = groups_of(short.vectors[:_GROUPED], gaps[short.places[:_GROUPED]])
    groups = np.where(short.repeats < 0, groups, groups[short.repeats])
    shown = np.arange(len(rows)) if top is None else short.places[:top]
    repeated = pl.Series(np.where(short.repeats < 0, -1, rows[short.repeats])[shown]).replace(-1, None)
    answers = pl.select(
        novelty=pl.Series(scores[shown]),
        rank=pl.Series(shown + 1),
        group=pl.Series(groups[shown]).replace(0, None),
        repeats=pl.Series(np.bincount(short.repeats + 1, minlength=len(rows) + 1)[1:][shown]),
        repeat_of=objects["id"].gather(repeated),
        neighbours=pl.concat_str((known_ids.gather(column) for column in neighbours[shown].T), separator="|"),
    )
    table = output.table(objects[rows[shown]], answers)
    if output.is_sheet:
        drawn = table.filter(pl.col("repeat_of").is_null()).head(top or _DRAWN).to_dicts()
        output.draw([(row["id"], caption(_summary(row), row)) for row in drawn])
    return table


def _ranked(space: SearchSpace, rows: np.ndarray, oddness: NoveltyScorer) -> list[np.ndarray]:
    """Rows, scores, neighbours, gaps and radii, the most novel first."""
    blocks = []
    with progress("Scoring", len(rows)) as advance:
        for found, vectors in space.blocks(rows):
            scored = oddness(vectors)
            blocks.append((found, scored.scores, scored.neighbours, scored.gaps, scored.radii))
            advance(len(found))
    whole = [np.concatenate(part) for part in zip(*blocks, strict=True)]
    order = np.argsort(-whole[1], kind="stable")
    return [part[order] for part in whole]


def _summary(row: dict[str, object]) -> str:
    return (
        f"{row['novelty']:.3f}"
        + f", group {row['group']}" * bool(row["group"])
        + f", +{row['repeats']}" * bool(row["repeats"])
    )
