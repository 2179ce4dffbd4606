"""Telling the user what a run found in the images: mixed bands, guesses, and vectors that are outdated."""

from collections.abc import Collection

import polars as pl

from embedder.images.render import VERSION
from store.features.stored import FeatureSet
from store.messages.errors import list_names
from store.messages.log import log

__all__ = ["settle_version", "warn_of_doubts", "warn_of_mixed_bands"]

_MOST_DOUBTS_SHOWN = 5


def warn_of_mixed_bands(done: pl.DataFrame) -> None:
    """Warn if the records of the rows that are `done`, which have an `id`, do not all have the same bands."""
    groups = (
        done.group_by(pl.col("bands").fill_null("finished pictures"))
        .agg(pl.len(), pl.first("id"))
        .sort("len", "bands")
    )
    if len(groups) > 1:
        log.warning(
            "The images do not all have the same bands: %s. Give --bands to hold them to one choice.",
            list_names(f"{bands} ({count:,}, such as {example})" for bands, count, example in groups.rows()),
        )


def warn_of_doubts(done: pl.DataFrame, already_told: Collection[str]) -> None:
    """Warn of what had to be guessed in reading the images, unless the user has been told already."""
    doubts = done.select("id", pl.col("doubts").str.split("\n")).drop_nulls().explode("doubts")
    groups = doubts.filter(~pl.col("doubts").is_in(list(already_told))).group_by(
        "doubts", maintain_order=True
    )
    for doubt, count, example in groups.agg(pl.len(), pl.first("id")).head(_MOST_DOUBTS_SHOWN).rows():
        log.warning("%s image(s), such as %s: %s", f"{count:,}", example, doubt)


def settle_version(features: FeatureSet, done: pl.DataFrame, changed_rows: list[int]) -> None:
    """Name the rows that are outdated or were renewed, and record it if no older rendering is left."""
    renewed = done.filter(pl.col("row").is_in(changed_rows))["id"]
    if len(renewed) and features.spec.recipe.rendering.version < VERSION:
        log.warning(
            "%s image(s) have changed or are now read differently, and have been embedded again: %s. "
            "Fit your heads again.",
            f"{len(renewed):,}",
            list_names(renewed, 10),
        )
    outdated = done.filter(outdated=True)["id"]
    if len(outdated):
        log.warning(
            "%s image(s) are now read differently, and keep the vectors that an earlier version made: %s. "
            "Until they are renewed, %s mixes two renderings. Renew them with `%s`, and then fit your heads "
            "again. `store export` lists them all, as `outdated`.",
            f"{len(outdated):,}",
            list_names(outdated, 10),
            features.name,
            features.renew_command(),
        )
    elif features.spec.recipe.rendering.version < VERSION and done["version"].eq_missing(VERSION).all():
        features.amend_rendering(version=VERSION)
