"""The `store label` command."""

from typing import Annotated

import typer

from store.commands.shared import ColumnFlag
from store.messages.errors import list_names
from store.messages.log import log
from store.messages.printing import print_json
from store.options.flags import JsonFlag, StoreFlag

__all__ = ["command"]

_MAX_UNMATCHED_SHOWN = 10


def command(
    table: Annotated[str, typer.Argument(help="A catalogue, or with --value a plain list of ids.")],
    match: Annotated[
        str | None, typer.Option(help="Match by position within this angle, as in 2arcsec.")
    ] = None,
    value: Annotated[str | None, typer.Option(help="Give every row this label.")] = None,
    grader: Annotated[
        str | None, typer.Option(help="Keep the labels as this person's grades, for `store consensus`.")
    ] = None,
    grader_column: Annotated[
        str | None, typer.Option(help="The column that says whose grade each row is.")
    ] = None,
    train_only: Annotated[
        bool,
        typer.Option(
            "--train-only", help="Never test on these objects, as when a head's ranking picked them."
        ),
    ] = False,
    out: Annotated[
        str | None, typer.Option("--unmatched", help="Write the rows that match nothing to this table.")
    ] = None,
    id_column: ColumnFlag = None,
    file_column: ColumnFlag = None,
    label_column: ColumnFlag = None,
    ra_column: ColumnFlag = None,
    dec_column: ColumnFlag = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Add or correct labels from a table, by id or by position, without embedding again."""
    from store.api import Store
    from store.disk.layout import locate_store
    from store.disk.tables import check_out, write_table
    from store.operations.outputs import guard_output

    check_out(out)
    root = locate_store(store)
    guard_output(out, root, catalog=table)
    result = Store(root).label(
        table,
        match=match,
        value=value,
        grader=grader,
        grader_column=grader_column,
        train_only=train_only,
        id_column=id_column,
        file_column=file_column,
        label_column=label_column,
        ra_column=ra_column,
        dec_column=dec_column,
    )
    unmatched = result.unmatched
    shown_columns = [name for name in ("id", "file", "ra", "dec", "reason") if name in unmatched]
    shown = unmatched.select(shown_columns).head(_MAX_UNMATCHED_SHOWN)
    for *identifiers, reason in shown.rows():
        log.warning("Not matched: %s (%s)", list_names(identifiers), reason)
    if out:
        write_table(unmatched, out)
    elif len(unmatched) > len(shown):
        log.info("--unmatched FILE lists all %s rows that were not matched.", f"{len(unmatched):,}")

    if json:
        print_json({**vars(result), "unmatched": len(unmatched), "examples": shown.to_dicts()})
        return
    written = f"{result.changed - result.replaced:,} new and {result.replaced:,} changed "
    written += "label(s)" if grader is None and grader_column is None else "grade(s)"
    if train_only:
        written += ", for training only"
    if out:
        written += f", and {out}"
    print(
        f"{result.matched:,} of {result.rows:,} rows matched, {len(unmatched):,} did not, and "
        f"{result.blank:,} had no label. Wrote {written}"
    )
