"""The `analyze rank` command."""

import re
from functools import partial
from typing import Annotated

import typer

from analysis.commands.shared import (
    ColumnsFlag,
    KeepFlag,
    OutFlag,
    PaddedFlag,
    QuestionFlag,
    WhereFlag,
    print_results,
)
from store.messages.errors import UserError
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]


_mark_option = partial(typer.Option, rich_help_panel="Marks, which are kept in the store")


def command(
    propose: Annotated[int, typer.Option(help="How many to look at next.")] = 10,
    question: QuestionFlag = "interesting",
    padded: PaddedFlag = False,
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
    yes: Annotated[list[str] | None, _mark_option(help="An interesting object's id. Repeatable.")] = None,
    no: Annotated[list[str] | None, _mark_option(help="A dull object's id. Repeatable.")] = None,
    grade: Annotated[
        list[str] | None, _mark_option(help="ID=GRADE, from 0 (dull) to 5 (just what you want). Repeatable.")
    ] = None,
    forget: Annotated[list[str] | None, _mark_option(help="Take an object's mark away. Repeatable.")] = None,
    marks: Annotated[
        str | None, _mark_option(help="A table with the columns id and mark, or id and grade.")
    ] = None,
    where: WhereFlag = None,
    columns: ColumnsFlag = None,
    keep: KeepFlag = None,
) -> None:
    """Learn from marks or grades what is interesting, and propose what to look at next."""
    from analysis.search.rank import rank
    from store.disk.layout import locate_store
    from store.objects.marks import read_marks

    table = rank(
        yes=yes or (),
        no=no or (),
        grade=_parse_grades(grade or []),
        forget=forget or (),
        marks=marks,
        propose=propose,
        question=question,
        padded=padded,
        store=store,
        features=features,
        out=out,
        where=where,
        columns=columns,
        keep=keep,
    )
    saved = read_marks(locate_store(store), question)
    counts = {"yes": int(saved["mark"].sum()), "no": int((~saved["mark"]).sum())}
    if not json:
        if not table["next"].count():
            heading = "Nothing is left."
        elif counts["yes"] or saved["grade"].sum():
            heading = "Look next at:\n"
        else:
            heading = "The most novel come first:\n"
        print(f"{counts['yes']:,} marked yes and {counts['no']:,} no. {heading}")
    proposed = table.drop_nulls("next").drop("next", "mark")
    if saved["grade"].count():  # No proposed object has one.
        proposed = proposed.drop("grade")
    print_results(proposed, out, json, objects=len(table), **counts)


def _parse_grades(pairs: list[str]) -> dict[str, float]:
    """Return the grade of each id in texts of the form ID=GRADE."""
    grades: dict[str, float] = {}
    for pair in pairs:
        match = re.fullmatch(r"(.+)=\s*(-?\d*\.?\d+)\s*", pair)
        if match is None:
            raise UserError(f"--grade takes an id and a number, as in --grade 1043=4, and not {pair}.")
        if grades.setdefault(match[1], float(match[2])) != float(match[2]):
            raise UserError(f"{match[1]} is given two different grades. Keep one.")
    return grades
