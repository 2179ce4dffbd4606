"""The `store index` command."""

from typing import Annotated

import typer

from store.messages.printing import print_json
from store.options.flags import FeaturesFlag, JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    recall: Annotated[
        float | None,
        typer.Option(help="The share of the ten nearest to find.", show_default="0.95, or as before"),
    ] = None,
    features: FeaturesFlag = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Build, extend or mend the search index. A search does so itself when it must."""
    from store.api import Store

    result = Store(store).index(features=features, recall=recall)
    if json:
        print_json(result)
        return
    method = "exact"
    if result["nprobe"]:
        method = f"{result['kind']}, with recall@10 of {result['recall']:.3f} at nprobe {result['nprobe']}"
    print(
        f"The index of {result['features']} is {result['action']}: {result['vectors']:,} vectors, {method}."
    )
