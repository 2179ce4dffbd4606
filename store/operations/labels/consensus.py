"""`store consensus`: combining several graders' grades into one label for each object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from upath import UPath

from store.disk.column_forms import Descriptions
from store.disk.files import locked
from store.disk.tables import tidy_positions
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.messages.notebook import as_html
from store.objects.labels import (
    CONSENSUS,
    LabelChanges,
    class_counts,
    class_key,
    latest_entries,
    read_grades,
    read_label_log,
    read_labels,
    record_edit,
    spelt_as_in,
    unify_spelling,
    without_undone,
)
from store.objects.table import indices_of, read_objects
from store.operations.labels.agreement import krippendorff_alpha, pairwise_agreement

__all__ = ["ConsensusResult", "combine_grades", "consensus_descriptions"]

_MOST_GRADES = 100
_MOST_GRADERS_WITH_COLUMNS = 50
# An object is disputed if two of its ordered grades lie this many steps apart.
_DISPUTED_STEPS = 2

_DESCRIPTIONS = {
    "label": "The label that the consensus gives, or blank if it gives none",
    "grade": "The consensus of the grades, from which the label was made",
    "graders": "Number of people who graded the object",
    "agreement": "Share of the graders who gave the commonest grade",
    "disputed": "Whether no grade has a majority, or two ordered grades are two steps apart",
    "mean_rank": "Mean place of the grades in their order, counting from 1",
    "spread": "Steps between the first and the last of the object's grades",
}


@dataclass(frozen=True)
class ConsensusResult:
    """The consensus of a store's grades, and how well the graders agree.

    Attributes
    ----------
    table : polars.DataFrame
        A row for each graded object, the most disputed first: its ``id``, the consensus ``label``, the number
        of ``graders``, their ``agreement``, and whether it is ``disputed``. Ordered grades also have their
        ``mean_rank`` and ``spread``. With up to 50 graders, each has a column ``grade_<name>``. With
        `classes`, the consensus is in ``grade``, and ``label`` is its class.
    objects : int
        The number of graded objects.
    disputed : int
        The number of objects for which no grade has a majority, or two ordered grades are two steps apart.
    agreement : float or None
        How often two graders of one object give the same grade. It is None if no object has two.
    alpha : float or None
        Krippendorff's alpha, which is 1 for full agreement and 0 for that of chance.
    graders : list of dict
        For each ``grader``, the number of ``grades``, and their ``agreement`` with those of the others. For
        ordered grades, ``offset`` is how many steps later in the order they are on average.
    changed : int
        The number of labels that were added, replaced or removed.
    edit : int or None
        The edit that `undo` takes back. It is None if nothing was written.
    """

    table: pl.DataFrame
    objects: int
    disputed: int
    agreement: float | None
    alpha: float | None
    graders: list[dict[str, Any]]
    changed: int
    edit: int | None

    def _repr_html_(self) -> str:
        title = f"{self.objects:,} graded objects, of which {self.disputed:,} are disputed"
        return as_html(title, (list(self.graders[0]), [list(grader.values()) for grader in self.graders]))


def combine_grades(
    root: UPath, order: Sequence[str] | None, classes: str | Mapping[str, str] | None, *, dry_run: bool
) -> ConsensusResult:
    """Give each graded object its consensus as its label. `Store.consensus` has the details."""
    with locked(root, "tables"):
        grades = read_grades(root)
        if grades.is_empty():
            raise UserError(
                f"{root} has no grades. Add some with `store label TABLE --grader NAME`, or in "
                "`analyze serve --grader NAME`."
            )
        names = _grade_names(grades, order)
        objects = read_objects(root, []).join(grades, on="id", how="semi", maintain_order="left")
        rows = indices_of(grades["id"], objects["id"]).to_numpy()
        ranks = grades["label"].cast(pl.Enum(names)).to_physical().to_numpy().astype(int)
        counts = np.zeros((len(objects), len(names)), np.int32)
        np.add.at(counts, (rows, ranks), 1)
        table = tidy_positions(objects).hstack(_consensus(counts, names, ordered=order is not None))
        if classes is not None:
            table = _with_classes(root, table, names, classes)
        else:
            _warn_of_new_classes(root, table)
        changes = _record(root, table, dry_run=dry_run)

    worst_first = [name for name in ("disputed", "spread", "agreement") if name in table]
    table = _with_each_grader(table, grades).sort(
        worst_first, descending=[name != "agreement" for name in worst_first], maintain_order=True
    )
    return ConsensusResult(
        table=table,
        objects=len(table),
        disputed=int(table["disputed"].sum()),
        agreement=pairwise_agreement(counts),
        alpha=krippendorff_alpha(counts, ordered=order is not None),
        graders=_compare_graders(grades["grader"], counts[rows], ranks, ordered=order is not None),
        changed=changes.added + changes.replaced + changes.removed,
        edit=changes.edit,
    )


def consensus_descriptions(table: pl.DataFrame) -> Descriptions:
    """Return the descriptions of the columns of a `ConsensusResult`'s table."""
    by_grader = {
        name: f"The grade that {name.removeprefix('grade_')} gave"
        for name in table.columns
        if name.startswith("grade_")
    }
    return {name: {"description": text} for name, text in (_DESCRIPTIONS | by_grader).items()}


def _grade_names(grades: pl.DataFrame, order: Sequence[str] | None) -> list[str]:
    """Return all the grades in the store's spelling, in the user's `order` if there is one."""
    names = list(class_counts(grades["label"]))
    if len(names) > _MOST_GRADES:
        raise UserError(
            f"The graders have used {len(names):,} different grades, over the limit of {_MOST_GRADES}. "
            "Check the --label-column that they were loaded with."
        )
    if order is None:
        return names
    keys = [class_key(name) for name in order]
    if len(set(keys)) < max(len(keys), 2):
        raise UserError("--order lists two or more grades, each once, as in --order A,B,C,D.")
    if unknown := [name for name in names if class_key(name) not in keys]:
        first = grades.filter(label=unknown[0]).row(0, named=True)
        raise UserError(
            f"--order {','.join(order)} lacks the grade(s) {list_names(unknown)}. For example, "
            f"{first['grader']} gave {first['id']} the unknown grade {first['label']}. Add it to --order, or "
            "mend it with `store rename-class`."
        )
    return [spelt_as_in(names, name) for name in order]


def _consensus(counts: np.ndarray, names: list[str], *, ordered: bool) -> pl.DataFrame:
    """Return each object's label and how contested it is, from how often it got each grade."""
    graders = counts.sum(axis=1)
    most = counts.max(axis=1)
    table = pl.DataFrame({"graders": graders, "agreement": most / graders, "disputed": 2 * most <= graders})
    if not ordered:
        is_tied = (counts == most[:, None]).sum(axis=1) > 1
        labels = pl.Series("label", names).gather(counts.argmax(axis=1))
        return table.select(labels.scatter(np.flatnonzero(is_tied), None), pl.all())

    cumulative = 2 * counts.cumsum(axis=1)
    lower_median = (cumulative >= graders[:, None]).argmax(axis=1)
    upper_median = (cumulative > graders[:, None]).argmax(axis=1)
    is_given = counts > 0
    spread = len(names) - 1 - is_given[:, ::-1].argmax(axis=1) - is_given.argmax(axis=1)
    return table.select(
        pl.Series("label", names).gather((lower_median + upper_median + 1) // 2),
        "graders",
        "agreement",
        pl.col("disputed") | pl.Series(spread >= _DISPUTED_STEPS),
        mean_rank=pl.Series(counts @ np.arange(1, len(names) + 1) / graders),
        spread=pl.Series(spread),
    )


def _with_classes(
    root: UPath, table: pl.DataFrame, names: list[str], classes: str | Mapping[str, str]
) -> pl.DataFrame:
    """Return the table with each consensus moved to `grade`, and the class that it stands for as `label`."""
    if isinstance(classes, str):
        pairs = [part.partition("=")[::2] for part in classes.split(",")]
    else:
        pairs = [(str(grade), name) for grade, name in classes.items()]
    grades = [spelt_as_in(names, grade) for grade, _ in pairs]
    labels = unify_spelling(
        pl.Series([name for _, name in pairs], dtype=pl.String), read_labels(root)["label"]
    )
    if set(grades) - set(names) or len(set(grades)) < max(len(grades), 1) or labels.has_nulls():
        raise UserError(
            "--classes gives grades their classes, each grade once, as in "
            f"{names[0]}=lens,{names[-1]}=other. The grades are: {list_names(names, 40)}."
        )
    label = pl.col("label").replace_strict(grades, labels, default=None)
    return table.with_columns(label=label, grade="label")


def _warn_of_new_classes(root: UPath, table: pl.DataFrame) -> None:
    """Warn if grades become classes beside those that the store's other objects have."""
    others = list(class_counts(read_labels(root).join(table, on="id", how="anti")["label"]))
    new = [name for name in class_counts(table["label"]) if name not in others]
    if others and new:
        log.warning(
            "The grade(s) %s become classes beside %s, and a head would learn to tell them all apart. "
            "If they stand for those classes, repeat this with --classes, as in --classes %s=%s.",
            list_names(new),
            list_names(others),
            new[0],
            others[0],
        )


def _record(root: UPath, table: pl.DataFrame, *, dry_run: bool) -> LabelChanges:
    """Write the consensus as labels, except where someone has settled a label since the last grade."""
    entries = read_label_log(root, with_grades=True)
    current = latest_entries(entries.filter(pl.col("grader").is_null()))
    # Renaming a class, or undoing an edit, is neither a new opinion nor a decision.
    statements = without_undone(entries).filter(pl.col("renamed_from").is_null(), pl.col("undoes").is_null())
    last_word = statements.filter(pl.col("origin") != CONSENSUS).unique("id", keep="last")
    set_by_hand = current.drop_nulls("label").filter(pl.col("origin") != CONSENSUS)
    settled = set_by_hand.join(last_word.filter(pl.col("grader").is_null()), on="id", how="semi")

    own = current.filter(origin=CONSENSUS)
    withdrawn = own.join(table, on="id", how="anti").select("id", label=pl.lit(None, pl.String))
    # A tie takes back an earlier consensus, but no other label.
    decided = table.filter(pl.col("label").is_not_null() | pl.col("id").is_in(own["id"].implode()))
    overruled = decided.join(settled, on="id").filter(pl.col("label") != pl.col("label_right"))
    if len(overruled):
        log.info(
            "Kept %s label(s) that were set after the last grade, and differ from the consensus: %s.",
            f"{len(overruled):,}",
            list_names(overruled["id"], 3),
        )
    labels = pl.concat([decided.select("id", "label").join(settled, on="id", how="anti"), withdrawn])
    return record_edit(root, labels.with_columns(origin=pl.lit(CONSENSUS)), current, dry_run=dry_run)


def _with_each_grader(table: pl.DataFrame, grades: pl.DataFrame) -> pl.DataFrame:
    """Return the table with a column for each grader's grades, unless there are too many graders."""
    if grades["grader"].n_unique() > _MOST_GRADERS_WITH_COLUMNS:
        return table
    named = grades.select("id", "label", column="grade_" + pl.col("grader"))
    wide = named.pivot("column", index="id", values="label", sort_columns=True)
    return table.join(wide, on="id", how="left", maintain_order="left")


def _compare_graders(
    graders: pl.Series, counts: np.ndarray, ranks: np.ndarray, *, ordered: bool
) -> list[dict[str, Any]]:
    """Return `ConsensusResult.graders`. For each grade, `counts` has those of all its object's grades."""
    others = np.where(counts.sum(axis=1) > 1, counts.sum(axis=1) - 1, np.nan)
    scores = {"agreement": (counts[np.arange(len(ranks)), ranks] - 1) / others}
    if ordered:
        scores["offset"] = ranks - (counts @ np.arange(counts.shape[1]) - ranks) / others
    by_grade = pl.DataFrame({"grader": graders, **scores}, nan_to_null=True)
    return (
        by_grade.group_by("grader").agg(pl.len().alias("grades"), pl.all().mean()).sort("grader").to_dicts()
    )
