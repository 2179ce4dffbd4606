"""The flags and the output that several subcommands of `embed` have."""

from typing import Annotated, Any

import typer

__all__ = [
    "DATASET_HELP",
    "CropFlag",
    "LikeFlag",
    "SizeFlag",
    "print_adaptation",
    "recipe_option",
    "recipe_switch",
]

DATASET_HELP = (
    "A folder, file, glob or pattern, here or at s3:// or hf://; a cutout service, such as "
    "legacy:ls-dr10; or another name from `embed datasets`."
)


def recipe_option(text: str, default: str | bool = False) -> Any:
    """Return an option of the recipe. Help shows its `default`, which applies unless a recipe is copied."""
    return typer.Option(help=text, show_default=default, rich_help_panel="Recipe")


def recipe_switch(flag: str, text: str) -> Any:
    """Return an option of the recipe that is off unless its `flag` is given."""
    return typer.Option(flag, help=text, rich_help_panel="Recipe")


def print_adaptation(adaptation: dict[str, Any] | None) -> None:
    """Print the `adaptation` of an `EmbedResult`, if it has one."""
    if adaptation is None:
        return
    print("Adaptation {digest:.8} was learned from {objects:,} objects, without labels.".format(**adaptation))
    if adaptation["accuracy_after"] is not None:
        print(
            "Validation accuracy on {labelled:,} labels: {accuracy_before:.1%} before, "
            "{accuracy_after:.1%} after. Heads choose between the two, or blend them.".format(**adaptation)
        )


SizeFlag = Annotated[
    int | None,
    recipe_option(
        "Side of the picture that the backbone sees, in pixels.", "224; less with --adapt or --fast"
    ),
]

CropFlag = Annotated[float | None, recipe_option("Share of the width to keep, about the centre.", "1.0")]

LikeFlag = Annotated[str | None, recipe_option("Copy the recipe of this store or head.")]
