"""`embed preview`: draw a sample of the pictures that the backbone would see."""

from typing import Annotated, Any

import typer

from embedder.commands.shared import DATASET_HELP, CropFlag, LikeFlag, SizeFlag, recipe_switch
from embedder.sources.options import SourceOptions
from store.messages.printing import print_json
from store.options.flags import JsonFlag, with_option_flags

__all__ = ["command"]


@with_option_flags(SourceOptions)
def command(
    dataset: Annotated[str, typer.Option(help=DATASET_HELP)],
    out: Annotated[str, typer.Option(help="Picture to write: .png, .jpg, .pdf or .svg.")] = "preview.png",
    sample: Annotated[int, typer.Option(help="How many objects to show.")] = 24,
    like: LikeFlag = None,
    size: SizeFlag = None,
    crop: CropFlag = None,
    adapt: Annotated[bool, recipe_switch("--adapt", "Also draw the posed views that --adapt adds.")] = False,
    fast: Annotated[bool, recipe_switch("--fast", "Draw each object as --fast shows it.")] = False,
    json: JsonFlag = False,
    **source: Any,
) -> None:
    """Draw what the backbone will see, without loading it."""
    from embedder.preview import preview

    ids = preview(
        dataset, out, sample=sample, size=size, crop=crop, like=like, adapt=adapt, fast=fast, **source
    )
    if json:
        return print_json({"out": out, "ids": ids})
    print(f"Wrote {len(ids)} object(s) to {out}")
