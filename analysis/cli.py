"""The `analyze` command."""

import os
import socket
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedder.options import BackboneFlag, DeviceFlag
from store.console import App, FeaturesFlag, JsonFlag, StoreFlag, given, print_json, print_table, with_flags

if TYPE_CHECKING:
    import polars as pl

__all__ = ["app"]

app = App("Search a store, look at it, and examine its heads.")

_PRINTED = 10

OutFlag = Annotated[
    str | None, typer.Option(help="A table (.csv, .parquet, .fits, .ecsv, .vot) or a contact sheet (.png).")
]
HeadArgument = Annotated[str, typer.Argument(help="A head's name in the store, or its folder.")]
PaddedFlag = Annotated[bool, typer.Option("--padded", help="Also take cutouts from a mosaic's edge.")]

with_search_flags = with_flags(
    {
        "What is searched": {
            "where": (
                str | None,
                "An SQL test of catalogue columns, as in \"z < 0.1 AND label = 'spiral'\".",
            ),
            "columns": (str | None, "Compare these features, as in 12.cls, in place of the search vector."),
            "keep": (str | None, "Catalogue columns to add to the result."),
        }
    }
)


@app.command()
@with_search_flags
@with_flags(
    {
        "Examples, each repeatable": {
            "id": (list[str] | None, "An object of the store."),
            "coord": (list[str] | None, "The object at RA,DEC, in degrees or sexagesimal."),
            "image": (list[str] | None, "A picture or FITS file."),
            "not_id": (list[str] | None, "A counter-example, by id."),
            "not_coord": (list[str] | None, "A counter-example, by position."),
            "not_image": (list[str] | None, "A counter-example, as a file."),
        },
        "FITS examples": {
            "bands": (str | None, "Their bands from blue to red, if not those of the store."),
            "hdu": (str | None, "Their extensions, if not those of the store."),
        },
    }
)
def similar(
    k: Annotated[int, typer.Option("-k", help="How many to find.")] = 20,
    match: Annotated[str, typer.Option(help="How far from --coord its object may lie.")] = "5arcsec",
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    **flags: Any,
) -> None:
    """List the objects that look most like the examples, by cosine distance."""
    from analysis.similar import similar

    table = similar(
        k=k,
        match=match,
        store=store,
        features=features,
        out=out,
        backbone=backbone,
        device=device,
        **given(flags),
    )
    _show(table, out, json, objects=len(table))


@app.command()
@with_search_flags
def novelty(
    method: Annotated[str, typer.Option(help="knn, mahalanobis or isolation-forest.")] = "knn",
    k: Annotated[int, typer.Option("-k", help="How many neighbours knn averages over.")] = 10,
    reference: Annotated[str | None, typer.Option(help="Compare with this store of known things.")] = None,
    sample: Annotated[int, typer.Option(help="The most objects to compare with.")] = 20_000,
    top: Annotated[int | None, typer.Option(help="Give only the first so many, without repeats.")] = None,
    padded: PaddedFlag = False,
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Rank every object by how unlike the others it is."""
    from analysis.novelty import novelty

    flags |= {
        "method": method,
        "k": k,
        "reference": reference,
        "sample": sample,
        "top": top,
        "padded": padded,
    }
    table = novelty(store=store, features=features, out=out, **flags)
    _show(
        table.filter(table["repeat_of"].is_null()).head(top or _PRINTED).drop("repeat_of"),
        out,
        json,
        objects=len(table),
    )


@app.command()
@with_search_flags
@with_flags(
    {
        "Marks, which are kept in the store": {
            "yes": (list[str] | None, "An interesting object's id. Repeatable."),
            "no": (list[str] | None, "A dull object's id. Repeatable."),
            "forget": (list[str] | None, "Take an object's mark away. Repeatable."),
            "marks": (str | None, "A table with the columns id and mark."),
        }
    }
)
def rank(
    k: Annotated[int, typer.Option("-k", help="How many to propose.")] = 10,
    name: Annotated[str, typer.Option(help="The question that the marks answer.")] = "interesting",
    padded: PaddedFlag = False,
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Learn from yes and no marks what is interesting, and propose what to look at next."""
    from analysis.rank import rank
    from store.layout import locate
    from store.marks import read_marks

    table = rank(k=k, name=name, padded=padded, store=store, features=features, out=out, **given(flags))
    saved = read_marks(locate(store), name)["mark"]
    yes, no = int(saved.sum()), int((~saved).sum())
    if not json:
        lead = "Look next at:\n" if yes else "The most novel come first:\n"
        print(f"{yes:,} marked yes and {no:,} no. {lead if table['next'].count() else 'Nothing is left.'}")
    _show(table.drop_nulls("next").drop("next", "mark"), out, json, objects=len(table), yes=yes, no=no)


@app.command()
def duplicates(
    match: Annotated[str, typer.Option(help="Objects this close on the sky are one.")] = "1arcsec",
    out: OutFlag = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
) -> None:
    """Find objects that the store holds twice, and say where their labels or splits disagree."""
    from analysis.duplicates import duplicates

    table = duplicates(match=match, store=store, features=features, out=out)
    counts = {"pairs": len(table), **{name: int(table[name].sum()) for name in table.columns[-2:]}}
    if not json:
        print(
            "{:,} pair(s): {:,} with conflicting labels, {:,} on two sides of a split.".format(
                *counts.values()
            )
        )
    _show(table if json else table.head(2 * _PRINTED), out, json, **counts)


@app.command()
def stress(
    head: HeadArgument,
    only: Annotated[
        str | None, typer.Option(help="Some of the stresses, as in noise,blur.", show_default="all")
    ] = None,
    sample: Annotated[int, typer.Option(help="The most test objects to use.")] = 1000,
    out: OutFlag = None,
    store: StoreFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
) -> None:
    """Score a head on its test images with noise, blur, compression, rotation, cosmic rays and saturation."""
    from analysis.stress import stress

    table = stress(head, only=only, sample=sample, store=store, out=out, backbone=backbone, device=device)
    _show(table if json else table.cast({"level": str}), out, json)


@app.command()
def explain(
    head: HeadArgument,
    id: Annotated[
        list[str] | None, typer.Option(help="An object. Repeatable.", show_default="the surest test objects")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(help="Show the evidence for this class.", show_default="the predicted one")
    ] = None,
    top: Annotated[int, typer.Option(help="How many test objects, without --id.")] = 12,
    out: Annotated[str, typer.Option(help="The picture to write: .png, .jpg or .pdf.")] = "explain.png",
    store: StoreFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
) -> None:
    """Draw Grad-CAM overlays: where in each picture the head found its evidence."""
    from analysis.explain import explain

    table = explain(
        head, id, positive=positive, top=top, store=store, out=out, backbone=backbone, device=device
    )
    _show(table.drop("heat_map"), out, json)


@app.command()
def report(
    head: Annotated[
        str | None, typer.Argument(help="The head to report on.", show_default="the latest")
    ] = None,
    out: Annotated[str, typer.Option(help="The HTML file to write.")] = "report.html",
    figures: Annotated[
        str, typer.Option(help="Also write the figures, in a folder beside it: png, pdf or none.")
    ] = "png",
    ood_store: Annotated[
        str | None, typer.Option(help="Add a store of objects that should be rejected.")
    ] = None,
    skip: Annotated[
        str | None, typer.Option(help="Leave out slow parts: layers, map, novelty, duplicates or pictures.")
    ] = None,
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write one self-contained HTML page on a store and a head."""
    from analysis.reporting.report import report

    found = report(
        head, out=out, figures=figures, ood_store=ood_store, skip=skip, store=store, features=features
    )
    if json:
        return print_json(asdict(found))
    beside = (
        f", and {len(found.figures)} figures in {os.path.dirname(found.figures[0])}" if found.figures else ""
    )
    print(f"Wrote {found.out}{beside}")


@app.command()
def serve(
    head: Annotated[str | None, typer.Argument(help="The head to show.", show_default="the latest")] = None,
    port: Annotated[
        int | None, typer.Option(help="On 127.0.0.1.", show_default="8765, or a free one")
    ] = None,
    name: Annotated[str, typer.Option(help="The question that yes and no marks answer.")] = "interesting",
    store: StoreFlag = None,
    features: FeaturesFlag = None,
    backbone: BackboneFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
) -> None:
    """Explore and label a store in the browser."""
    from analysis.viewer.serving import serve

    with serve(
        head, port=port, name=name, store=store, features=features, backbone=backbone, device=device
    ) as viewer:
        if json:
            print_json({"url": viewer.url, "port": viewer.port})
        else:
            tunnel = f"ssh -L {viewer.port}:127.0.0.1:{viewer.port} {socket.gethostname()}"
            print(f"Open {viewer.url}\nFrom another machine, first run: {tunnel}\nCtrl+C stops it.")
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            viewer.wait()


def _show(shown: "pl.DataFrame", out: str | None, json: bool, **counts: int) -> None:
    if json:
        return print_json({"results": shown.fill_nan(None).to_dicts(), **counts, "out": out})
    if len(shown):
        print_table(shown.columns, shown.rows())
    if out:
        print(f"\nWrote {out}")
