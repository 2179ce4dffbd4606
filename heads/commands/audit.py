"""`heads audit`."""

from typing import Annotated

import typer

from heads.commands.shared import TableOrPictureFlag
from store.messages.printing import print_json, print_table
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]

_ROWS_SHOWN = 20


def command(
    head: Annotated[
        str | None, typer.Argument(help="A head whose classes and features to use.", show_default="none")
    ] = None,
    out: TableOrPictureFlag = None,
    top: Annotated[int | None, typer.Option(help="Keep this many of the most doubtful labels.")] = None,
    label_column: Annotated[str | None, typer.Option(help="Check this catalogue column instead.")] = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
) -> None:
    """Rank the labels by how likely they are to be wrong."""
    from heads.audit import audit

    table = audit(head, store=store, features=features, label_column=label_column, top=top, out=out)
    shown = table.head(top or _ROWS_SHOWN)
    disagreements = int((table["label"] != table["suggested"]).sum())
    if json:
        print_json(
            {"out": out, "objects": len(table), "disagreements": disagreements, "results": shown.to_dicts()}
        )
        return
    which = "the top" if top else "all"
    if not out:
        shown = shown.drop("ra", "dec", strict=False)
        print_table(shown.columns, shown.rows())
        print()
    print(
        f"Another class is likelier for {disagreements:,} of {which} {len(table):,} labels."
        + (f" Wrote {out}" if out else "")
    )
