"""A source together with the rendering that suits it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from embedder.images.pixels import FLUX, BadImage, Pixels
from embedder.images.render import DEFAULT_STRETCH, VERSION
from embedder.sources.base import PROBLEM, Source
from embedder.sources.opening import open_source
from embedder.sources.options import (
    READING,
    SHOWING,
    SourceOptions,
    fill_unset,
    options_set,
)
from embedder.sources.pictures import Picture, load_picture, read_pixels
from store.features.recipe import Rendering
from store.messages.errors import UserError, flag_name, list_names
from store.messages.log import log
from store.objects.labels import class_counts

__all__ = ["Dataset", "open_dataset"]

_FIRST_TRIED, _SPREAD_TRIED = 50, 450


@dataclass(frozen=True)
class Dataset:
    """What is to be embedded, and how it is shown."""

    source: Source
    rendering: Rendering

    def picture(self, row: dict[str, Any]) -> Picture:
        """Read the object in a `row` of `source.where`. A failure raises `BadImage`."""
        return load_picture(self.source.reader, row, self.rendering)

    def of(self, wanted: pl.DataFrame) -> "Dataset":
        """The objects of `wanted` that it has, in that order and with those columns too."""
        objects = wanted.join(self.source.objects, on="id", maintain_order="left")
        return replace(self, source=replace(self.source, objects=objects))

    def announce(self) -> None:
        """Say what was taken, so that a wrong guess is seen before the work is done."""
        objects, rendering = self.source.objects, self.rendering
        log.info("Dataset: %s objects in %s", f"{len(objects):,}", self.source.path or "memory")
        for note in self.source.notes:
            log.info("%s", note)
        shown = [f"bands {rendering.found_bands}"] if rendering.found_bands else ["pictures"]
        shown += [f"{rendering.field_of_view:.4g} arcsec across"] if rendering.field_of_view else []
        log.info("Images: %s, stretch %s", ", ".join(shown), rendering.stretch)
        counts = class_counts(objects["label"]) if "label" in objects else {}
        classes = list_names(f"{name} ({count:,})" for name, count in counts.items())
        unlabelled = len(objects) - sum(counts.values())
        log.info(
            "Classes: %s%s", classes or "none", f"; {unlabelled:,} unlabelled" * bool(counts and unlabelled)
        )
        if not counts and (few := _like_classes(objects)):
            log.info(
                "If the classes are in a column, such as %s, name it with --label-column.", list_names(few, 3)
            )


def _like_classes(objects: pl.DataFrame) -> list[str]:
    """The columns of text in which a few values repeat."""
    texts = objects.drop("id", "file", "label", PROBLEM, strict=False).select(pl.selectors.string())
    return [one.name for one in texts if 1 < one.drop_nulls().n_unique() <= len(one) / 4]


def open_dataset(
    dataset: Any, options: SourceOptions, like: Rendering | None = None, *, own: bool = False
) -> Dataset:
    """List a dataset and settle its rendering, copying from `like` what `options` leave open.

    Settings that the files cannot follow, such as bands that they lack, are not copied. `own` means that
    `like` was made for this very dataset, which is then not tried: its files may all have gone.
    """
    if like is None:
        return _tried(open_source(dataset, options), options, None)
    copied = fill_unset(options, vars(like), READING)
    if own:
        settings = {**vars(like), "version": VERSION, **options_set(options, [*READING, *SHOWING])}
        return Dataset(open_source(dataset, fill_unset(copied, vars(like), SHOWING)), Rendering(**settings))
    if options_set(copied, READING) != options_set(options, READING):
        try:
            found = _tried(open_source(dataset, copied), copied, like)
            if found.rendering.pixels == like.pixels:
                return found
        except UserError:
            pass  # Tried again below, with the user's flags alone.
    return _tried(open_source(dataset, options), options, like)


def _tried(source: Source, options: SourceOptions, like: Rendering | None) -> Dataset:
    """Go by the first image that works, and refuse a dataset in which none seems to."""
    usable = np.arange(len(source.objects))
    if PROBLEM in source.objects and source.objects[PROBLEM].has_nulls():
        usable = usable[source.objects[PROBLEM].is_null().to_numpy()]
    spread = np.linspace(0, len(usable) - 1, _SPREAD_TRIED).astype(int)
    rows = usable[np.union1d(np.arange(min(_FIRST_TRIED, len(usable))), spread)]
    reasons = {}
    for name, where in zip(source.objects["id"].gather(rows), source.where[rows].to_dicts(), strict=True):
        try:
            pixels = read_pixels(source.reader, where)
            rendering = _rendering(pixels, options, like)
            Picture(pixels, rendering).image()
        except BadImage as error:
            reasons[name] = str(error)
        else:
            return Dataset(source, rendering)
    commonest = Counter(reasons.values()).most_common(1)[0][0]
    name = next(name for name in reasons if reasons[name] == commonest)
    others = f"None of the {len(reasons):,} images tried can be used. " * (len(reasons) > 1)
    raise UserError(f"{others}{name}: {commonest}.")


def _rendering(pixels: Pixels, options: SourceOptions, like: Rendering | None) -> Rendering:
    if pixels.kind != FLUX and (unused := options_set(options, ["bands", "hdu", "noise_clip"])):
        log.warning("%s is for FITS and other flux, and leaves pictures as they are.", flag_name(min(unused)))
    if like is not None and like.pixels == pixels.kind:
        options = fill_unset(options, vars(like), SHOWING)
    return Rendering(
        **{"stretch": DEFAULT_STRETCH[pixels.kind], **options_set(options, [*READING, *SHOWING])},
        pixels=pixels.kind,
        version=VERSION,
        found_bands=pixels.band_names,
        field_of_view=pixels.field_of_view and float(f"{pixels.field_of_view:.4g}"),
    )
