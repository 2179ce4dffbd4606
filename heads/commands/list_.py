"""`heads list`."""

from typing import Annotated, Any

import typer

from store.messages.log import log
from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]

_SCORES = ("accuracy", "auc", "ece", "r2")


def command(
    store: StoreFlag = None,
    plot: Annotated[
        str | None, typer.Option(help="Draw fine-tuned heads' AUC against their cost: .png, .pdf or .svg.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Show the store's heads and their mean test scores."""
    from heads.compare import list_heads
    from store.head_folder.folder import is_previous

    heads = list_heads(store=store, plot=plot)
    for head in heads:
        if head.get("stale") and not is_previous(head["name"]):
            log.warning("%s", head["stale"])
    if json:
        print_json({"heads": heads})
        return
    _print_heads([head for head in heads if "problem" not in head])
    for head in heads:
        if "problem" in head:
            print(head["problem"])
    if plot:
        print(f"\nWrote {plot}")


def _print_heads(heads: list[dict[str, Any]]) -> None:
    """Print a table of undamaged heads, without the columns that none of them has."""
    scores = [score for score in _SCORES if any(score in head["metrics"] for head in heads)]
    costs = ["parameters", "gflops"] if any("gflops" in head for head in heads) else []
    notes = ["note"] if any(head["stale"] for head in heads) else []
    rows = [
        [
            head["name"],
            f"{head['kind']}, final" if head["final"] else head["kind"],
            " + ".join(head["features"]),
            head["objects"],
            *(head["metrics"].get(score) for score in scores),
            *(head.get(cost) for cost in costs),
            head["fitted"][:19].replace("T", " "),  # The ISO time, to the second.
            *(["stale" if head["stale"] else ""] if notes else []),
        ]
        for head in heads
    ]
    print_table(["head", "kind", "features", "objects", *scores, *costs, "fitted (UTC)", *notes], rows)
