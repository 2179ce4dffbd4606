"""The `store` command."""

from typing import Annotated, Any

import typer

from store.console import App, FeaturesFlag, JsonFlag, StoreFlag, commas, print_json, print_table
from store.errors import some

__all__ = ["app"]

app = App("Inspect, check and export a store.")


@app.command()
def info(store: StoreFlag = None, json: JsonFlag = False) -> None:
    """Show a store's objects, labels, feature sets and heads."""
    from store.api import Store

    result = Store(store).info()
    if json:
        return print_json(result)
    labelled = sum(result["labels"].values())
    print(f"{result['store']}: {result['objects']:,} objects, {labelled:,} labelled")
    print(f"Source: {result['source']['path'] or 'arrays in memory'}")
    print(f"Heads: {some(result['heads']) or 'none'}")
    if labelled:
        print()
        print_table(["class", "objects"], result["labels"].items())
    for name, features in result["features"].items():
        _print_features(name, features)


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

    table = Store(store).export(out, features=features, embeddings=embeddings, columns=commas(columns) or ())
    if json:
        return print_json({"out": out, "objects": len(table)})
    print(f"Wrote {len(table):,} objects to {out}")
