"""`analyze rank`."""

from typing import Annotated, Any

import typer

from analysis.commands.shared import OutFlag, PaddedFlag, QuestionFlag, show, with_search_flags
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag, with_flags
from store.options.values import drop_unset

__all__ = ["command"]


@with_search_flags
@with_flags(
    {
        "Marks, which are kept in the store": {
            "yes": (list[str] | None, "An interesting object's id. Repeatable."),
            "no": (list[str] | None, "A dull object's id. Repeatable."),
            "forget": (list[str] | None, "Take an object's mark away. Repeatable."),
            "marks": (str | None, "A table with the columns id and mark."),
        }
    }
)
def command(
    propose: Annotated[int, typer.Option(help="How many to look at next.")] = 10,
    question: QuestionFlag = "interesting",
    padded: PaddedFlag = False,
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Learn from yes and no marks what is interesting, and propose what to look at next."""
    from analysis.search.rank import rank
    from store.disk.layout import locate_store
    from store.objects.marks import read_marks

    table = rank(
        propose=propose,
        question=question,
        padded=padded,
        store=store,
        features=features,
        out=out,
        **drop_unset(flags),
    )
    saved = read_marks(locate_store(store), question)["mark"]
    yes, no = int(saved.sum()), int((~saved).sum())
    if not json:
        lead = "Look next at:\n" if yes else "The most novel come first:\n"
        print(f"{yes:,} marked yes and {no:,} no. {lead if table['next'].count() else 'Nothing is left.'}")
    show(table.drop_nulls("next").drop("next", "mark"), out, json, objects=len(table), yes=yes, no=no)
