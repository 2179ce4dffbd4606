"""`embed run`: embed a dataset into a store, or bring the store up to date."""

from dataclasses import asdict
from datetime import timedelta
from typing import Annotated, Any

import typer

from embedder.commands.flags import DeviceFlag
from embedder.commands.shared import (
    DATASET_HELP,
    CropFlag,
    LikeFlag,
    SizeFlag,
    print_adaptation,
    recipe_option,
    recipe_switch,
)
from embedder.sources.options import SourceOptions
from store.messages.log import log
from store.messages.printing import print_json
from store.options.flags import JsonFlag, RayFlag, with_option_flags

__all__ = ["command"]


def _speed_option(text: str, *names: str, default: str | bool = True) -> Any:
    """Return an option that `--help` lists under Speed. `default` is what it shows as the default."""
    return typer.Option(*names, help=text, show_default=default, rich_help_panel="Speed")


@with_option_flags(SourceOptions)
def command(
    dataset: Annotated[str | None, typer.Option(help=DATASET_HELP, show_default="the store's own")] = None,
    store: Annotated[
        str | None, typer.Option(help="The store.", envvar="SKYEMBED_STORE", show_default="./DATASET.store")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The feature set.", show_default="the backbone's")] = None,
    backbone: Annotated[
        str | None, recipe_option("A name from `embed backbones`, or a folder.", "dinov2")
    ] = None,
    like: LikeFlag = None,
    size: SizeFlag = None,
    crop: CropFlag = None,
    layers: Annotated[
        str | None, recipe_option("Depths to keep, as in 3,6,9,12.", "four, evenly spaced")
    ] = None,
    pools: Annotated[str | None, recipe_option("Any of cls,mean,wide,core,output.", "all but output")] = None,
    views: Annotated[int | None, recipe_option("Average over 1, 2, 4 or 8 flips and turns.", "1")] = None,
    all_bands: Annotated[
        bool, recipe_switch("--all-bands", "Show the backbone every band, and average none away.")
    ] = False,
    measure: Annotated[
        bool, recipe_switch("--measure", "Also save fluxes, colours, sizes and shapes, and use them.")
    ] = False,
    adapt: Annotated[
        bool, recipe_switch("--adapt", "Learn from a sample, without labels, to embed this survey better.")
    ] = False,
    fast: Annotated[
        bool, recipe_switch("--fast", "One small picture cropped to each object, and half the backbone.")
    ] = False,
    labelled_only: Annotated[
        bool, _speed_option("Leave unlabelled objects pending.", "--labelled-only")
    ] = False,
    renew: Annotated[
        bool, typer.Option("--renew", help="Embed again the images that an earlier version read differently.")
    ] = False,
    device: DeviceFlag = "auto",
    precision: Annotated[
        str, _speed_option("auto, fp32, bf16, fp16, or on CPUs int8, which is part of the recipe.")
    ] = "auto",
    workers: Annotated[
        int | None, _speed_option("Ray actors; one runs in this process.", default="one per GPU")
    ] = None,
    ray: RayFlag = None,
    part: Annotated[
        str | None, typer.Option(help="Do one of N shares of the work, from 1.", metavar="I/N")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the disk and the time.")] = False,
    batch_size: Annotated[
        int | None, _speed_option("Pictures per batch.", default="to suit the device")
    ] = None,
    compile: Annotated[
        bool | None, _speed_option("Compile the backbone.", "--compile/--no-compile", default="for long jobs")
    ] = None,
    json: JsonFlag = False,
    **source: Any,
) -> None:
    """Embed the images that are new, changed or failed, and keep their features in a store."""
    from embedder.embed import embed

    result = embed(
        dataset,
        backbone=backbone,
        store=store,
        name=name,
        like=like,
        size=size,
        crop=crop,
        layers=layers,
        pools=pools,
        views=views,
        all_bands=all_bands,
        measure=measure,
        adapt=adapt,
        fast=fast,
        labelled_only=labelled_only,
        renew=renew,
        device=device,
        precision=precision,
        batch_size=batch_size,
        compile=compile,
        workers=workers,
        ray=ray,
        part=part,
        dry_run=dry_run,
        **source,
    )
    for failure in result.failures:
        log.warning("%s: %s", failure["id"], failure["reason"])
    if result.failed > len(result.failures):
        log.info("`store export --out objects.csv` lists all %s failures.", f"{result.failed:,}")
    if json:
        return print_json(asdict(result))
    if result.estimate:
        return _print_estimate(result.objects, result.estimate)
    print_adaptation(result.adaptation)
    print(
        f"{result.embedded:,} embedded, {result.reused:,} reused and {result.failed:,} failed in "
        f"{result.seconds:.1f} s. Wrote {result.features} in {result.store}"
    )


def _print_estimate(objects: int, estimate: dict[str, Any]) -> None:
    from rich.filesize import decimal

    print(f"To embed: {estimate['to_embed']:,} of {objects:,} objects")
    if estimate["to_embed"]:
        print(f"Disk: about {decimal(estimate['bytes'])}, in {estimate['files']:,} files")
        speed = "{rate:,.1f} images/s with {workers} worker(s) on {device} in {precision}".format(**estimate)
        print(f"Time: about {timedelta(seconds=round(estimate['seconds']))}, at {speed}")
        if comparison := estimate["comparison"]:
            print(
                "With --fast, {fast_backbone} does {fast:,.1f} images/s. That is {speed_up:.1f} times the "
                "{default:,.1f} of {default_backbone} in its default recipe.".format(**comparison)
            )
        print("Trial: {tried:,} images, of which {failed:,} failed".format(**estimate))
    if fetching := estimate.get("fetching"):
        hours = fetching["hours"]
        duration = f"{hours:,.1f} hours" if hours >= 1 else f"{max(60 * hours, 1):.0f} min"
        print(
            "To fetch: {cutouts:,} cutouts in {requests:,} requests, about {duration} "
            "on {connections} connection(s)".format(**fetching, duration=duration)
        )
        print(f"Cache: about {decimal(fetching['cache_bytes'])} more")
        if fetching["advice"]:
            print(fetching["advice"])
    print(
        "Nothing was written, but for the trial's cutouts in the cache."
        if fetching
        else "Nothing was written."
    )
