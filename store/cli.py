"""The `store` command."""

from dataclasses import asdict
from datetime import timedelta
from typing import Annotated, Any

import typer

from store.console import App, FeaturesFlag, JsonFlag, StoreFlag, log, print_json, print_table
from store.errors import some

__all__ = ["app"]

app = App("Inspect, label, index, check and export a store.")


@app.command()
def info(store: StoreFlag = None, json: JsonFlag = False) -> None:
    """Show a store's objects, labels, feature sets, heads and running jobs."""
    from store.api import Store

    result = Store(store).info()
    if json:
        return print_json(result)
    labelled = sum(result["labels"].values())
    print(f"{result['store']}: {result['objects']:,} objects, {labelled:,} labelled")
    print(f"Source: {result['source']['path'] or 'arrays, or imported vectors'}")
    print(f"Heads: {some(result['heads']) or 'none'}")
    if labelled:
        print()
        print_table(["class", "objects"], result["labels"].items())
    for name, features in result["features"].items():
        _print_features(name, features)
        for job in (job for job in result["running"] if job["features"] == name):
            left = job["seconds_left"]
            pace = "starting" if left is None else f"{job['rate']:,.1f}/s, {timedelta(seconds=left)} left"
            print(f"  running on {job['host']}: {job['done']:,} of {job['total']:,}, {pace}")


def _print_features(name: str, features: dict[str, Any]) -> None:
    print(
        f"\n{name}: {features['done']:,} done, {features['failed']:,} failed, {features['pending']:,} pending"
    )
    for part, settings in features["recipe"].items():
        values = {**settings, "weights": settings.get("weights", "")[:12]}
        shown = (f"{key.replace('_', ' ')} {value}" for key, value in values.items() if value)
        print(f"  {part}: {', '.join(shown)}")
    print(f"  columns: {some(features['columns'], limit=48)}")
    print(f"  computed on: {some(features['computed_on']) or 'nothing yet'}")
    for failure in features["failures"]:
        print(f"  failed: {failure['id']}: {failure['reason']}")
    if features["failed"] > len(features["failures"]):
        print(f"  `store export --features {name} --out objects.csv` lists every failure.")


@app.command()
def verify(store: StoreFlag = None, json: JsonFlag = False) -> None:
    """Check every file against its checksum. Exits with 1 if any is damaged."""
    from store.api import Store

    problems = Store(store).verify()
    if json:
        print_json({"ok": not problems, "problems": problems})
    else:
        print("\n".join(problems) or "The store is sound.")
    raise typer.Exit(1 if problems else 0)


@app.command()
def index(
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
        return print_json(result)
    how = "{kind}, with recall@10 of {recall:.3f} at nprobe {nprobe}" if result["nprobe"] else "exact"
    print(f"The index of {{features}} is {{action}}: {{vectors:,}} vectors, {how}.".format(**result))


@app.command()
def export(
    out: Annotated[str, typer.Option(help="Table to write: .csv, .parquet, .fits, .ecsv or .vot.")],
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add the search vector.")] = False,
    columns: Annotated[str | None, typer.Option(help="Add these features, as in 12.cls,12.core.")] = None,
    features: FeaturesFlag = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write the objects and their labels, and vectors if asked, to a table."""
    from store.api import Store

    table = Store(store).export(out, features=features, embeddings=embeddings, columns=columns or ())
    if json:
        return print_json({"out": out, "objects": len(table)})
    print(f"Wrote {len(table):,} objects to {out}")


ColumnFlag = Annotated[str | None, typer.Option(show_default="by its usual names", rich_help_panel="Columns")]


@app.command()
def label(
    table: Annotated[str, typer.Argument(help="A catalogue, or with --value a plain list of ids.")],
    match: Annotated[
        str | None, typer.Option(help="Match by position within this angle, as in 2arcsec.")
    ] = None,
    value: Annotated[str | None, typer.Option(help="Give every row this label.")] = None,
    out: Annotated[str | None, typer.Option(help="Write the rows that match nothing to this table.")] = None,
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
    from store.tables import check_out, write_table

    check_out(out)
    result = Store(store).label(
        table,
        match=match,
        value=value,
        id_column=id_column,
        file_column=file_column,
        label_column=label_column,
        ra_column=ra_column,
        dec_column=dec_column,
    )
    unmatched = result.unmatched
    shown = unmatched.select(
        name for name in ("id", "file", "ra", "dec", "reason") if name in unmatched
    ).head(10)
    for *names, reason in shown.rows():
        log.warning("Not matched: %s (%s)", some(names), reason)
    if out:
        write_table(unmatched, out)
    elif len(unmatched) > len(shown):
        log.info("--out FILE lists all %s rows that were not matched.", f"{len(unmatched):,}")
    if json:
        return print_json({**vars(result), "unmatched": len(unmatched), "examples": shown.to_dicts()})
    print(
        f"{result.matched:,} of {result.rows:,} rows matched, {len(unmatched):,} did not, and "
        f"{result.blank:,} "
        f"had no label. Wrote {result.changed:,} new or changed label(s){f', and {out}' if out else ''}"
    )


@app.command()
def relocate(
    path: Annotated[str, typer.Argument(help="The folder that now holds the images, or their one file.")],
    catalog: Annotated[str | None, typer.Option(help="Where the catalogue is now.")] = None,
    store: StoreFlag = None,
    json: JsonFlag = False,
) -> None:
    """Tell a store where its images have moved to."""
    from store.api import Store

    source = Store(store).relocate(path, catalog=catalog)
    if json:
        return print_json({"source": source})
    print(f"The store's images are now at {source['path']}")


@app.command("import")
def import_(
    vectors: Annotated[
        str, typer.Argument(help="A .npy matrix or a Parquet file, with a row for each object.")
    ],
    catalog: Annotated[str | None, typer.Option(help="A table with a row for each vector, in order.")] = None,
    store: Annotated[
        str | None, typer.Option(help="The store.", envvar="SKYEMBED_STORE", show_default="./VECTORS.store")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The feature set.", show_default="the file's")] = None,
    model: Annotated[str, typer.Option(help="What made the vectors. Heads check it.")] = "unnamed",
    column: Annotated[str | None, typer.Option(help="The Parquet column, or prefix, of the vectors.")] = None,
    id_column: ColumnFlag = None,
    label_column: ColumnFlag = None,
    ra_column: ColumnFlag = None,
    dec_column: ColumnFlag = None,
    json: JsonFlag = False,
) -> None:
    """Take in embeddings that were made elsewhere, for heads and search."""
    from store.importing import import_vectors

    result = import_vectors(
        vectors,
        catalog=catalog,
        store=store,
        name=name,
        model=model,
        column=column,
        id_column=id_column,
        label_column=label_column,
        ra_column=ra_column,
        dec_column=dec_column,
    )
    if json:
        return print_json(asdict(result))
    print(
        f"{result.imported:,} imported and {result.failed:,} failed. Wrote {result.features} in "
        f"{result.store}"
    )
