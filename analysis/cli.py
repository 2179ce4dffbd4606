"""The `analyze` command."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from embedder.options import BackboneFlag, DeviceFlag
from store.console import App, FeaturesFlag, JsonFlag, StoreFlag, given, print_json, print_table, with_flags

if TYPE_CHECKING:
    import polars as pl

__all__ = ["app"]

app = App("Find look-alikes, novelties and duplicates in a store.")

_PRINTED = 10

OutFlag = Annotated[
    str | None, typer.Option(help="A table (.csv, .parquet, .fits, .ecsv, .vot) or a contact sheet (.png).")
]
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


def _show(shown: "pl.DataFrame", out: str | None, json: bool, **counts: int) -> None:
    if json:
        return print_json({"results": shown.fill_nan(None).to_dicts(), **counts, "out": out})
    if len(shown):
        print_table(shown.columns, shown.rows())
    if out:
        print(f"\nWrote {out}")
