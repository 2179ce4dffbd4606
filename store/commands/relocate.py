"""The `store relocate` command."""

from typing import Annotated

import typer

from store.messages.printing import print_json
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]


def command(
    path: Annotated[str, typer.Argument(help="The folder that now holds the images, or their one file.")],
    catalog: Annotated[str | None, typer.Option(help="Where the catalogue is now.")] = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Tell a store where its images have moved to."""
    from store.api import Store

    source = Store(store).relocate(path, catalog=catalog)
    if json:
        print_json({"source": source})
    else:
        print(f"The store's images are now at {source['path']}")
