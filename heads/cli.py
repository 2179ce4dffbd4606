"""The `heads` command."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from embedder.options import BackboneFlag, DeviceFlag, with_source_flags
from store.console import App, FeaturesFlag, JsonFlag, OutFlag, StoreFlag, commas, print_json, print_table
from store.errors import UserError

__all__ = ["app"]

app = App("Fit calibrated classifiers on stored features, and apply them.")

_ROWS_SHOWN = 20


@app.command()
def fit(
    kind: Annotated[str, typer.Argument(help="probe: a linear classifier.")] = "probe",
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    columns: Annotated[
        str | None, typer.Option(help="As in 12.cls,12.core.", show_default="the best pool, at all depths")
    ] = None,
    c: Annotated[
        str | None,
        typer.Option(
            "--c", help="Strengths to choose among; lower is stricter.", show_default="0.001 to 0.1"
        ),
    ] = None,
    splits: Annotated[int, typer.Option(help="How many 70/15/15 splits to score on.")] = 5,
    drop_class: Annotated[list[str] | None, typer.Option(help="Leave a class out. Repeatable.")] = None,
    coverage: Annotated[float, typer.Option(help="How often a prediction set should hold the truth.")] = 0.9,
    name: Annotated[str | None, typer.Option(help="The head's name.", show_default="its kind")] = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
) -> None:
    """Fit a head on the store's labels, score it on held-out objects, and save it."""
    from heads.fitting import fit

    try:
        strengths = None if c is None else [float(value) for value in commas(c) or ()]
    except ValueError:
        raise UserError(f"--c takes numbers, as in 0.01,0.1, and not {c}.") from None
    result = fit(
        kind,
        store=store,
        features=features,
        columns=commas(columns),
        c=strengths,
        splits=splits,
        drop_class=drop_class or (),
        coverage=coverage,
        name=name,
        device=device,
    )
    if json:
        return print_json(asdict(result))
    print(f"{result.objects:,} objects in {len(result.classes)} classes, {len(result.chosen)} split(s)\n")
    print_table(["test score", "mean", "std"], ((k, v["mean"], v["std"]) for k, v in result.metrics.items()))
    print(f"\nThe model reads {', '.join(result.chosen[0]['columns'])}, with c = {result.chosen[0]['c']:g}.")
    print(f"Wrote {result.path} in {result.seconds:.1f} s")


@app.command()
@with_source_flags
def predict(
    head: Annotated[str, typer.Argument(help="A head's name in the store, or its folder.")],
    out: OutFlag = None,
    store: StoreFlag = None,
    features: Annotated[
        str | None, typer.Option(help="The feature set.", show_default="the one that fits")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option(help="Embed these images instead, and make no store.")
    ] = None,
    sort: Annotated[str | None, typer.Option(help="Put the highest values of this column first.")] = None,
    ascending: Annotated[bool, typer.Option("--ascending", help="Put the lowest first.")] = False,
    top: Annotated[int | None, typer.Option(help="Keep this many rows.")] = None,
    keep: Annotated[str | None, typer.Option(help="Columns of the objects table to copy.")] = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    **source: Any,
) -> None:
    """Write each object's class, calibrated probabilities, prediction set and strangeness."""
    from heads.prediction import predict

    table = predict(
        head,
        store=store,
        dataset=dataset,
        features=features,
        out=out,
        sort=sort,
        ascending=ascending,
        top=top,
        keep=commas(keep) or (),
        backbone=backbone,
        device=device,
        **source,
    )
    shown = table.head(top or _ROWS_SHOWN)
    if json:
        return print_json(
            {"out": out, "objects": len(table), **({} if out else {"results": shown.to_dicts()})}
        )
    if out:
        return print(f"Wrote {len(table):,} predictions to {out}")
    names = [name for name in shown.columns if name == sort or not name.startswith("p_")]
    print_table(names, shown.select(names).rows())
    print(f"\n{len(shown):,} of {len(table):,} rows. --out FILE writes them all.")
