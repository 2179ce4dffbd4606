"""`heads selection`."""

from decimal import ROUND_FLOOR, Context
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heads.commands.shared import HeadArgument, TableOrPictureFlag
from heads.stats.text import interval_text
from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, StoreFlag

if TYPE_CHECKING:
    from heads.selection import SelectionResult

__all__ = ["command"]

_THRESHOLD_DIGITS = 7


def command(
    head: HeadArgument,
    positive: Annotated[str | None, typer.Option(help="The class to select.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Select at this probability or above.", show_default="0.5")
    ] = None,
    purity: Annotated[float | None, typer.Option(help="Find the threshold that gives this purity.")] = None,
    completeness: Annotated[
        float | None, typer.Option(help="Find the one that gives this completeness.")
    ] = None,
    by: Annotated[str | None, typer.Option(help="Also give the figures in bins of this column.")] = None,
    bins: Annotated[
        str | None, typer.Option(help="How many bins, or their edges, as in 18,20,22.", show_default="5")
    ] = None,
    prior: Annotated[
        str | None, typer.Option(help="Correct the purity to true shares, as in lens=0.001.")
    ] = None,
    out: TableOrPictureFlag = None,
    plot: Annotated[str | None, typer.Option(help="Also draw the figure: .png, .pdf or .svg.")] = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Measure a selection's completeness and purity, and estimate the classes' numbers in the survey."""
    from heads.selection import selection

    result = selection(
        head,
        positive=positive,
        threshold=threshold,
        purity=purity,
        completeness=completeness,
        by=by,
        bins=bins,
        prior=prior,
        store=store,
        out=out,
        plot=plot,
    )
    if json:
        print_json({**vars(result), "table": result.table.to_dicts(), "out": out, "plot": plot})
        return
    _print_selection(result, by, prior)
    if written := [path for path in (out, plot) if path]:
        print(f"\nWrote {' and '.join(written)}")


def _print_selection(result: "SelectionResult", by: str | None, prior: str | None) -> None:
    threshold = _rounded_down(result.threshold)
    print(f"Selecting p_{result.positive} >= {threshold}, measured on {result.measured_on}.")
    if prior is not None and "=" not in prior:
        prior = f"{result.positive}={prior}"
    if result.threshold_with_prior is not None:
        print(
            f"After `heads predict --prior {prior}`, the same cut is at "
            f"{_rounded_down(result.threshold_with_prior)}."
        )
    elif prior is not None:
        print("That cut is on the probabilities of `heads predict` without --prior.")
    print(f"The purity holds where {100 * result.share:.3g}% of all objects are {result.positive}.\n")

    def with_interval(row: dict[str, Any], name: str) -> str:
        return interval_text({"value": row[name], "low": row[f"{name}_low"], "high": row[f"{name}_high"]})

    counted = ["bin", "objects", "members", "selected"]
    rows = [
        [*map(row.get, counted), with_interval(row, "completeness"), with_interval(row, "purity")]
        for row in result.table.to_dicts()
    ]
    print_table(
        [by or "", "objects", result.positive, "selected", "completeness (95%)", "purity (95%)"], rows
    )
    if result.counts:
        print("\nEstimated numbers among the unlabelled objects")
        rows = [
            [row["class"], f"{row['count']:,.0f}", f"{row['low']:,.0f} to {row['high']:,.0f}"]
            for row in result.counts
        ]
        print_table(["class", "objects", "95% interval"], rows)


def _rounded_down(threshold: float) -> str:
    """Return a threshold as text that still selects the object which lies exactly at it."""
    return f"{Context(_THRESHOLD_DIGITS, ROUND_FLOOR).create_decimal(str(threshold)):g}"
