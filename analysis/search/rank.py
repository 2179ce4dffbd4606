"""`rank`: order a store by what its user finds interesting, and propose what to look at next."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from upath import UPath

from analysis.search.examples import Ids
from analysis.search.filters import searchable_rows
from analysis.search.interest import learn_interest
from analysis.search.marking import Grades, MarksTable, marks_by_id, marks_in_table, merge_marks
from analysis.search.novelty_scores import NoveltyScorer
from analysis.search.results import Output, caption
from analysis.search.shortlist import make_shortlist
from analysis.search.space import SearchSpace
from embedder.notebook import with_pictures
from store.messages.errors import check_range, list_names
from store.messages.log import log
from store.messages.progress import progress
from store.objects.marks import TOP_GRADE, mark_names, read_marks, write_marks
from store.options.types import Location

__all__ = ["rank"]

# This many objects stand for the whole store, both as unmarked examples and for measuring novelty.
_SAMPLE_SIZE = 4096
_NOVELTY_NEIGHBOURS = 10
_MEANINGS = {"grade": f"How interesting the object was graded, from 0 to {TOP_GRADE}"}


def rank(
    *,
    yes: Ids = (),
    no: Ids = (),
    grade: Grades = None,
    forget: Ids = (),
    marks: MarksTable = None,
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
    """Learn from marks or grades what is interesting, rank every object, and propose what to look at next.

    The marks are saved in the store and add to those of earlier calls. Until something is marked yes or
    graded above 0, the most novel objects come first.

    Parameters
    ----------
    yes : str or int or list of them, optional
        The ids of objects to mark as interesting.
    no : str or int or list of them, optional
        The ids of objects to mark as not interesting.
    grade : dict, optional
        How interesting each of some objects is, by id: from 0, which is a no, to 5, which is a yes.
    forget : str or int or list of them, optional
        The ids of objects whose marks are removed.
    marks : str or path or table, optional
        A table with the columns `id` and either `mark` (yes or no) or `grade` (0 to 5). Marks that are given
        by id override it.
    question : str, default 'interesting'
        The name of the set of marks. Another name starts a separate search.
    propose : int, default 10
        How many objects to propose.
    padded : bool, default False
        Also search the padded cutouts from the edge of a mosaic.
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
        A file to write: a table (.csv, .parquet, .fits, .ecsv, .vot), or a contact sheet (.png) of the
        proposed objects.

    Returns
    -------
    polars.DataFrame
        Each object's `id`, `score`, `rank` and `mark`, the most interesting first. `next` numbers the
        proposed objects from 1, and is null for the others. The score is not a calibrated probability. If the
        question has grades, they are in `grade`, and those of 2.5 or more have the `mark` yes.

    Examples
    --------
    >>> ranked = skyembed.rank(yes=["lens/000", "lens/001"], no="spiral/000", propose=3, store="demo.store")
    >>> ranked.drop_nulls("next")["next"].to_list()
    [1, 2, 3]
    >>> ranked.filter(mark="no")["id"].to_list()
    ['spiral/000']
    """
    check_range("--propose", propose, 1, 10_000)
    space = SearchSpace.open(store, features, columns)
    root = space.features.root
    output = Output(space.features, out, keep, tiles=propose, inputs=[marks])
    rows = searchable_rows(space.features, where, padded=padded)
    objects = output.read_objects()

    questions = mark_names(root)
    if questions and question not in questions:
        log.info('"%s" is a new question. The store has marks for: %s.', question, list_names(questions))
    in_table = marks_in_table(marks, expects_grades=read_marks(root, question)["grade"].count() > 0)
    new_marks = merge_marks(objects, in_table, marks_by_id(yes, no, forget, grade))
    if len(new_marks):
        write_marks(root, question, new_marks)
    mark_by_row, grade_by_row = _saved_marks(root, question, objects)
    marked_rows, marked_vectors = _read_marked(space, mark_by_row)
    grades = grade_by_row.fill_null(mark_by_row.cast(pl.Float64) * TOP_GRADE).gather(marked_rows).to_numpy()

    _, sample = space.sample(rows, _SAMPLE_SIZE)
    scorer = NoveltyScorer(np.arange(len(sample)), sample, "knn", _NOVELTY_NEIGHBOURS, same_store=True)
    interest = learn_interest(sample, scorer, marked_vectors, grades)
    rows, scores = _score_and_sort(space, rows, interest)

    words = {True: "yes", False: "no"}
    results = pl.select(
        score=pl.Series(scores),
        rank=pl.int_range(1, len(rows) + 1),
        next=_proposals(space, rows, marked_rows, grades > grades.max(initial=0) / 2, scorer, propose),
        mark=mark_by_row.gather(rows).replace_strict(words, default=None, return_dtype=pl.String),
    )
    if grade_by_row.count():
        results = results.with_columns(grade_by_row.gather(rows))
    table = output.result_table(objects[rows], results, _MEANINGS)
    proposed = table.drop_nulls("next")
    if output.is_sheet:
        output.write_sheet([(row["id"], caption(f"{row['score']:.3f}", row)) for row in proposed.to_dicts()])
    return with_pictures(table, root, space.features.name, proposed)


def _saved_marks(root: UPath, question: str, objects: pl.DataFrame) -> list[pl.Series]:
    """Return each object's mark and its grade, which are null if it has none."""
    saved = read_marks(root, question)
    return (
        objects.select("id").join(saved, on="id", how="left", maintain_order="left").drop("id").get_columns()
    )


def _read_marked(space: SearchSpace, mark_by_row: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and vectors of the marked objects, with a warning if some have no vector."""
    rows, vectors = space.read(mark_by_row.is_not_null().arg_true().to_numpy().astype(np.int64))
    missing = mark_by_row.count() - len(rows)
    if missing > 0:
        log.warning("%s marked object(s) have no vector, and teach nothing.", f"{missing:,}")
    return rows, vectors


def _score_and_sort(
    space: SearchSpace, rows: np.ndarray, interest: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Score `rows`, and return them and their scores with the most interesting first."""
    row_blocks = []
    score_blocks = []
    with progress("Scoring", len(rows)) as advance:
        for block_rows, vectors in space.blocks(rows):
            row_blocks.append(block_rows)
            score_blocks.append(interest(vectors))
            advance(len(block_rows))
    scores = np.concatenate(score_blocks)
    order = np.argsort(-scores, kind="stable")
    return np.concatenate(row_blocks)[order], scores[order]


def _proposals(
    space: SearchSpace,
    rows: np.ndarray,
    marked_rows: np.ndarray,
    is_yes: np.ndarray,
    scorer: NoveltyScorer,
    count: int,
) -> pl.Series:
    """Return a column that numbers the first `count` of the ranked `rows` that are worth a look.

    These are neither marked, nor repeats of a marked or proposed object. Look-alikes of an object marked yes
    are what the user wants, so only its near copies are skipped.
    """

    def repeat_radii(indices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        marked_yes = np.isin(indices, np.flatnonzero(is_yes))
        radii = scorer(vectors).repeat_radii * ~marked_yes
        return np.maximum(radii, scorer.copy_radius)

    # The marked objects go first, so that the shortlist skips whatever repeats them.
    unmarked = np.flatnonzero(~np.isin(rows, marked_rows))
    queue = np.r_[marked_rows, rows[unmarked]]
    shortlist = make_shortlist(space, queue, repeat_radii, len(marked_rows) + count)
    among_unmarked = shortlist.indices - len(marked_rows)
    proposed = unmarked[among_unmarked[among_unmarked >= 0][:count]]

    numbers = np.zeros(len(rows), int)
    numbers[proposed] = np.arange(len(proposed)) + 1
    return pl.Series(numbers).replace(0, None)
