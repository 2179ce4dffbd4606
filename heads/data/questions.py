"""The questions that volunteers have voted on, and the counts of their votes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from heads.stats.dirichlet import fractions_of
from store.disk.toml_files import known_keys, read_toml
from store.messages.errors import UserError, list_names
from store.messages.log import log
from store.objects.catalogs.numbers import as_number
from store.objects.table import find_columns
from store.options.types import Location
from store.options.values import split_commas

__all__ = ["Question", "asked_matrix", "read_questions", "shares_reaching", "vote_counts"]

_MOST_ANSWERS = 500
# Published fractions are rounded or debiased, so those of a question may miss 1 by this much.
_ROUNDING = 0.05
# Answers are taken for fractions if some are not whole, and this share of them is at most 1.
_SHARE_OF_FRACTIONS = 0.95
_EXAMPLE = 'A question is a table such as [edge_on], with answers = ["yes", "no"] and perhaps after = "disk".'


@dataclass(frozen=True)
class Question:
    """One question of a decision tree.

    Attributes
    ----------
    name : str
        What messages call it.
    answers : tuple of str
        The catalogue's column for each answer.
    after : tuple of str
        The answers to earlier questions that lead to this one. If there are none, every voter is asked.
    total : str or None
        The column of the number of voters, if the answers hold fractions and not counts. For a question that
        comes `after` others, None means that the number follows from their votes.
    """

    name: str
    answers: tuple[str, ...]
    after: tuple[str, ...] = ()
    total: str | None = None


def read_questions(
    tree: Location | None, answers: Sequence[str], total: str | None, columns: Sequence[str]
) -> tuple[Question, ...]:
    """Return the questions of a `tree`'s file, or else the one that has these `answers`.

    `total` is the --count-column, and `columns` are those of the store.
    """
    if tree is None and len(answers) < 2:
        raise UserError(
            "Name a column for each answer, as in --label-column smooth,disk,artifact, or give a --tree."
        )
    named = tuple(find_columns(answers, columns, "--label-column"))
    total = find_columns([total], columns, "--count-column")[0] if total else None
    if tree is None:
        questions = [Question("the question", named, total=total)]
    else:
        questions = [_question(tree, name, table, total, columns) for name, table in read_toml(tree).items()]
        if not questions:
            raise UserError(f"{tree} has no questions. {_EXAMPLE}")

    earlier: list[str] = []
    for question in questions:
        if unknown := [answer for answer in question.after if answer not in earlier]:
            raise UserError(
                f"In {tree}, {question.name} comes after {list_names(unknown)}, which is no answer to an "
                "earlier question. List each question below those that lead to it."
            )
        if len(question.answers) < 2 or not set(earlier).isdisjoint(question.answers):
            raise UserError(f"Give {question.name} two or more answers, which no other question has.")
        earlier += question.answers
    if named and set(named) != set(earlier):
        raise UserError(f"{tree} has other answers than --label-column. With a --tree, leave that out.")
    if len(earlier) > _MOST_ANSWERS:
        raise UserError(f"There are {len(earlier):,} answers, over the limit of {_MOST_ANSWERS}.")
    return tuple(questions)


def _question(tree: Location, name: str, table: Any, total: str | None, columns: Sequence[str]) -> Question:
    """Return the question that one `table` of a tree's file describes."""
    if not isinstance(table, dict):
        raise UserError(f'"{name}" in {tree} is not a question. {_EXAMPLE}')
    where = f"[{name}] in {tree}"
    found = {
        key: tuple(find_columns(split_commas(value) or [], columns, f"the {key} of {where}"))
        for key, value in known_keys(table, ["answers", "after", "total"], where).items()
    }
    after = found.get("after", ())
    own_total = next(iter(found.get("total", ())), None if after else total)
    return Question(name, found.get("answers", ()), after, own_total)


def asked_matrix(questions: Sequence[Question]) -> np.ndarray:
    """Return a matrix of (answers, questions), which has a 1 where an answer belongs to a question."""
    return np.repeat(np.eye(len(questions)), [len(question.answers) for question in questions], axis=0)


def shares_reaching(questions: Sequence[Question], fractions: np.ndarray) -> np.ndarray:
    """Return the share of each object's voters that reaches each question, given every answer's fraction."""
    by_answer = iter(np.nan_to_num(fractions).T)
    giving: dict[str, np.ndarray] = {}
    shares = []
    for question in questions:
        share = (
            sum(giving[answer] for answer in question.after) if question.after else np.ones(len(fractions))
        )
        giving |= {answer: share * next(by_answer) for answer in question.answers}
        shares.append(share)
    return np.column_stack(shares)


def vote_counts(objects: pl.DataFrame, questions: Sequence[Question]) -> np.ndarray:
    """Return each object's votes for each answer. A question with a blank answer or total has none."""
    counts: dict[str, np.ndarray] = {}
    holds_fractions: dict[str, bool] = {}
    by_question: list[np.ndarray] = []
    for question in questions:
        values = np.column_stack([_numbers(objects, answer) for answer in question.answers])
        is_incomplete = np.isnan(values).any(axis=1) & (np.nansum(values, axis=1) > 0)
        if is_incomplete.any():
            log.warning(
                "%s object(s) have blanks among the answers to %s, so those votes are left out. "
                "Write 0 for an answer that nobody gave.",
                f"{is_incomplete.sum():,}",
                question.name,
            )
        is_fractions = question.total is not None or any(holds_fractions[name] for name in question.after)
        if not is_fractions:
            _check_counts(question, values)
        elif question.total is not None:
            values = _from_fractions(objects, question, values, _numbers(objects, question.total))
        else:
            so_far = questions[: len(by_question)]
            earlier = fractions_of(np.hstack(by_question), asked_matrix(so_far))
            share = shares_reaching([*so_far, question], np.hstack([earlier, values]))[:, -1]
            voters = np.sum([counts[answer] for answer in question.after], axis=0)
            values = _from_fractions(objects, question, _as_conditional(values, share), voters)

        values[np.isnan(values).any(axis=1)] = 0
        if not values.any():
            raise UserError(
                f"No object has any votes for {question.name} ({list_names(question.answers, 4)}). "
                "Check the columns of the answers and of their total."
            )
        counts |= dict(zip(question.answers, values.T, strict=True))
        holds_fractions |= dict.fromkeys(question.answers, is_fractions)
        by_question.append(values)
    return np.hstack(by_question)


def _numbers(objects: pl.DataFrame, column: str) -> np.ndarray:
    """Return a column's values, with NaN for any that is not a finite number. Negative ones are refused."""
    values = as_number(objects[column]).cast(pl.Float64).to_numpy(writable=True)
    values[~np.isfinite(values)] = np.nan
    if (values < 0).any():
        row = int(np.argmax(values < 0))
        raise UserError(
            f"{column} is {values[row]:g} for {objects['id'][row]}, and votes cannot be negative. "
            "If that stands for a missing value, leave it blank."
        )
    return values


def _check_counts(question: Question, values: np.ndarray) -> None:
    """Refuse fractions that would be taken for counts, which would make every object a single voter's."""
    known = values[np.isfinite(values)]
    if (known % 1).any() and np.mean(known <= 1) >= _SHARE_OF_FRACTIONS:
        place = "as its total in the tree" if question.after else "with --count-column"
        raise UserError(
            f"The answers to {question.name} are fractions, not counts of votes. Name the column of each "
            f"object's number of voters {place}."
        )


def _as_conditional(fractions: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return fractions of a question's own voters, of whom there are this `share` of all the object's.

    Some catalogues give fractions of all the voters instead. Those add up to the `share`, and not to 1.
    """
    sums = fractions.sum(axis=1)
    has_votes = sums > 0
    if np.abs(sums - share)[has_votes].sum() < np.abs(sums - 1)[has_votes].sum():
        return fractions / np.where(has_votes, sums, 1)[:, None]
    return fractions


def _from_fractions(
    objects: pl.DataFrame, question: Question, fractions: np.ndarray, voters: np.ndarray
) -> np.ndarray:
    """Return the counts that these fractions of so many voters make, and refuse fractions over 1."""
    sums = fractions.sum(axis=1)
    is_over = (fractions > 1 + 1e-6).any(axis=1)
    if is_over.any():
        row = int(np.argmax(is_over))
        answer = int(np.nanargmax(fractions[row]))
        raise UserError(
            f"{question.answers[answer]} is {fractions[row, answer]:g} for {objects['id'][row]}, and a "
            "fraction cannot be over 1. If the answers hold counts of votes, name no column of totals."
        )
    if (sums > 1 + _ROUNDING).any():
        row = int(np.nanargmax(sums))
        raise UserError(
            f"The fractions of {question.name} add up to over 1 for {(sums > 1 + _ROUNDING).sum():,} "
            f"object(s), such as {objects['id'][row]} ({sums[row]:.3g}). If the columns answer several "
            "questions, describe those in a --tree."
        )
    if short := int(((sums > 0) & (sums < 1 - _ROUNDING)).sum()):
        log.warning(
            "The fractions of %s add up to less than 1 for %s object(s). Is an answer missing? "
            "The head predicts shares of the answers that are named.",
            question.name,
            f"{short:,}",
        )
    if uncounted := int(((sums > 0) & np.isnan(voters)).sum()):
        log.warning(
            "%s object(s) have no number of voters for %s, so those votes are left out.",
            f"{uncounted:,}",
            question.name,
        )
    return fractions * voters[:, None]
