"""`heads predict`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedder.commands.flags import BackboneFlag, DeviceFlag
from embedder.sources.options import SourceOptions
from heads.commands.shared import HeadArgument, TableOrPictureFlag, each_of
from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, StoreFlag, with_option_flags
from store.options.values import split_commas

if TYPE_CHECKING:
    import polars as pl

__all__ = ["command"]

_ROWS_SHOWN = 20


@with_option_flags(SourceOptions)
def command(
    head: HeadArgument,
    out: TableOrPictureFlag = None,
    readme: Annotated[
        str | None,
        typer.Option(help="Also write a CDS ReadMe to this file, and the table as .dat beside it."),
    ] = None,
    store: StoreFlag = None,
    features: Annotated[
        list[str] | None, typer.Option(help="The feature sets to read.", show_default="those that fit")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(help="Embed these images instead, and make no store.")
    ] = None,
    prior: Annotated[
        str | None, typer.Option(help="Correct probabilities to true shares, as in lens=0.001.")
    ] = None,
    cascade: Annotated[
        bool, typer.Option("--cascade", help="Let a fine-tuned head read only what its probe is unsure of.")
    ] = False,
    share: Annotated[
        float | None, typer.Option(help="About how much a cascade reads.", show_default="0.35")
    ] = None,
    sort: Annotated[
        str | None, typer.Option(help="Sort by this column: high to low, or text from A to Z.")
    ] = None,
    ascending: Annotated[bool, typer.Option("--ascending", help="Put the lowest first.")] = False,
    top: Annotated[int | None, typer.Option(help="Keep this many rows.")] = None,
    unlabelled_only: Annotated[
        bool, typer.Option("--unlabelled-only", help="Leave out objects that have a label.")
    ] = False,
    keep: Annotated[str | None, typer.Option(help="Columns of the objects table to copy.")] = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    **source: Any,
) -> None:
    """Write each object's class, calibrated probabilities, prediction set and strangeness."""
    from embedder.images.contact_sheet import is_sheet
    from heads.predict import predict

    table = predict(
        head,
        store=store,
        dataset=dataset,
        features=each_of(features),
        prior=prior,
        cascade=cascade,
        share=share,
        out=out,
        readme=readme,
        sort=sort,
        ascending=ascending,
        top=top,
        unlabelled_only=unlabelled_only,
        keep=split_commas(keep) or (),
        backbone=backbone,
        device=device,
        **source,
    )
    shown = table.head(top or _ROWS_SHOWN)
    if json:
        _print_as_json(table, shown, out)
    elif is_sheet(out):
        print(f"Wrote {out}")
    elif out:
        print(f"Wrote {len(table):,} predictions to {out}")
    else:
        _print_rows(table, shown, sort)


def _print_as_json(table: "pl.DataFrame", shown: "pl.DataFrame", out: str | None) -> None:
    """Print a summary of the predictions, and the `shown` rows unless the table was written to a file."""
    from heads.predictors.cascade import ANSWERED_BY, cascade_scores

    summary: dict[str, Any] = {"out": out, "objects": len(table)}
    summary["trained_on"] = int((table["split"] == "train").sum()) if "split" in table else None
    if ANSWERED_BY in table and len(table):
        summary["cascade"] = cascade_scores(table)
    if not out:
        summary["results"] = shown.to_dicts()
    print_json(summary)


def _print_rows(table: "pl.DataFrame", shown: "pl.DataFrame", sort: str | None) -> None:
    """Print the `shown` rows. Of the classes' probabilities, only one that they are sorted by is included."""
    from store.objects.table import find_columns

    sorted_by = find_columns([sort], shown.columns, "--sort") if sort else []
    names = [name for name in shown.columns if name in sorted_by or not name.startswith("p_")]
    print_table(names, shown.select(names).rows())
    if len(shown) < len(table):
        print(f"\n{len(shown):,} of {len(table):,} rows. --out FILE writes them all.")
