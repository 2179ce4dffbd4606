"""The `store import` command."""

from dataclasses import asdict
from typing import Annotated

import typer

from store.commands.shared import ColumnFlag
from store.messages.printing import print_json
from store.options.flags import JsonFlag

__all__ = ["command"]


def command(
    vectors: Annotated[
        str, typer.Argument(help="A .npy matrix or a Parquet file, with a row for each object.")
    ],
    catalog: Annotated[str | None, typer.Option(help="A table with a row for each vector, in order.")] = None,
    store: Annotated[
        str | None, typer.Option(help="The store.", envvar="SKYEMBED_STORE", show_default="./VECTORS.store")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The feature set.", show_default="the file's")] = None,
    model: Annotated[str, typer.Option(help="What made the vectors. Heads check it.")] = "unnamed",
    vector_column: Annotated[
        str | None, typer.Option(help="The Parquet column of the vectors, or the prefix of several.")
    ] = None,
    id_column: ColumnFlag = None,
    label_column: ColumnFlag = None,
    ra_column: ColumnFlag = None,
    dec_column: ColumnFlag = None,
    json: JsonFlag = False,
) -> None:
    """Take in embeddings that were made elsewhere, for heads and search."""
    from store.import_vectors import import_vectors

    result = import_vectors(
        vectors,
        catalog=catalog,
        store=store,
        name=name,
        model=model,
        vector_column=vector_column,
        id_column=id_column,
        label_column=label_column,
        ra_column=ra_column,
        dec_column=dec_column,
    )
    if json:
        print_json(asdict(result))
    else:
        counts = f"{result.imported:,} imported and {result.failed:,} failed"
        print(f"{counts}. Wrote {result.features} in {result.store}")
