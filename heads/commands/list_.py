"""`heads list`."""

from typing import Annotated

import typer

from store.messages.printing import print_json, print_table
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    store: StoreFlag = None,
    plot: Annotated[
        str | None, typer.Option(help="Draw fine-tuned heads' AUC against their cost: .png, .pdf or .svg.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Show the store's heads and their mean test scores."""
    from heads.compare import list_heads

    heads = list_heads(store=store, plot=plot)
    if json:
        return print_json({"heads": heads})
    sound = [head for head in heads if "problem" not in head]
    scores = [
        name for name in ("accuracy", "auc", "ece", "r2") if any(name in head["metrics"] for head in sound)
    ]
    costs = ["parameters", "gflops"] * any("gflops" in head for head in sound)
    rows = [
        [
            h["name"],
            h["kind"],
            " + ".join(h["features"]),
            h["objects"],
            *map(h["metrics"].get, scores),
            *map(h.get, costs),
            h["fitted"][:19].replace("T", " "),
        ]
        for h in sound
    ]
    print_table(["head", "kind", "features", "objects", *scores, *costs, "fitted (UTC)"], rows)
    for head in heads:
        if "problem" in head:
            print(head["problem"])
    if plot:
        print(f"\nWrote {plot}")
