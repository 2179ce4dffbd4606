"""The `store consensus` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from store.commands.shared import DryRunFlag
from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, OutFlag, StoreFlag

if TYPE_CHECKING:
    from store.operations.labels.consensus import ConsensusResult

__all__ = ["command"]

_ROWS_SHOWN = 20


def command(
    order: Annotated[
        str | None,
        typer.Option(
            help="The grades from best to worst, as in A,B,C,D. The consensus is then their median.",
            show_default="none: the commonest grade wins",
        ),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(
            help="The class that each grade stands for, as in A=lens,B=lens,D=other.",
            show_default="each grade is a class",
        ),
    ] = None,
    out: OutFlag = None,
    dry_run: DryRunFlag = False,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Combine the graders' grades into labels, and show how well they agree and what they dispute."""
    from store.api import Store

    result = Store(store).consensus(order=order, classes=classes, out=out, dry_run=dry_run)
    if json:
        summary = {name: value for name, value in vars(result).items() if name != "table"}
        print_json({**summary, "disputed_ids": result.table.filter("disputed")["id"].to_list(), "out": out})
        return
    _print_agreement(result)
    verb = "Would change" if dry_run else "Changed"
    print(f"\n{verb} {result.changed:,} label(s)." + (f" Wrote {out}" if out else ""))


def _print_agreement(result: "ConsensusResult") -> None:
    print(f"{result.objects:,} objects have grades from {len(result.graders):,} grader(s).")
    if result.agreement is None:
        print("No object has two grades, so agreement cannot be measured.")
        return
    alpha = "" if result.alpha is None else f" Krippendorff's alpha is {result.alpha:.3f}."
    print(f"Agreement: two graders give the same grade {result.agreement:.1%} of the time.{alpha}\n")
    busiest = sorted(result.graders, key=lambda grader: -grader["grades"])[:_ROWS_SHOWN]
    print_table(list(busiest[0]), [list(grader.values()) for grader in busiest])

    print(f"\n{result.disputed:,} object(s) are disputed.")
    if result.disputed:
        shown = result.table.filter("disputed").drop("ra", "dec", "disputed", strict=False).head(_ROWS_SHOWN)
        print_table(shown.columns, shown.rows())
    if result.disputed > _ROWS_SHOWN:
        print("--out FILE lists them all, the most disputed first.")
