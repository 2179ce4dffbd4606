"""Opening a dataset: listing its objects, and choosing how their pixels are rendered."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from embedder.images.pixels import DISPLAY, FLUX, BadImage, Pixels
from embedder.images.render import DEFAULT_STRETCH, VERSION
from embedder.sources.base import PROBLEM, Source
from embedder.sources.opening import covers_the_sky, dataset_path, open_source
from embedder.sources.options import READING, SHOWING, SourceOptions, fill_unset, options_set
from embedder.sources.pictures import Picture, load_picture, read_pixels
from embedder.sources.sample import Sample, candidate_rows, take_sample
from embedder.sources.services.reader import ServiceReader
from store.features.recipe import Rendering
from store.messages.errors import UserError, flag_name, list_names
from store.messages.log import log
from store.objects.labels import class_counts

__all__ = ["Dataset", "log_classes", "open_dataset"]

# The search for a usable image tries the first rows, and then rows spread evenly over the dataset.
_FIRST_ROWS_TRIED = 50
_SPREAD_ROWS_TRIED = 450

# A text column is suggested as the label column if each value has this many objects on average.
_LEAST_OBJECTS_PER_CLASS = 4


@dataclass(frozen=True)
class Dataset:
    """The objects to embed, as a `source`, with the `rendering` that turns their pixels into pictures.

    `sample` holds the images that were read in order to choose the rendering, if any were.
    """

    source: Source
    rendering: Rendering
    sample: Sample = field(default_factory=Sample)

    def picture(self, row: dict[str, Any]) -> Picture:
        """Read the object in a `row` of `source.locations`. A failure raises `BadImage`."""
        return load_picture(self.source.reader, row, self.rendering)

    def subset(self, wanted: pl.DataFrame) -> "Dataset":
        """Return the subset whose ids are in `wanted`, in the order of `wanted` and with its columns too."""
        objects = wanted.join(self.source.objects, on="id", maintain_order="left")
        return replace(self, source=replace(self.source, objects=objects))

    def announce(self) -> None:
        """Log how the dataset was understood, so that a wrong guess is seen before the work is done."""
        objects = self.source.objects
        log.info("Dataset: %s objects in %s", f"{len(objects):,}", self.source.path or "memory")
        for note in self.source.notes:
            log.info("%s", note)
        _log_rendering(self.rendering)
        _log_sample(self.sample, self.rendering)

    def warn_if_read_differently(self, earlier: Rendering, owner: str) -> None:
        """Warn if the `earlier` rendering, which `owner` has, may have shown these otherwise."""
        if earlier.version < VERSION and any(pixels.is_corrected for pixels in self.sample.images):
            log.warning(
                "%s dates from an earlier version, which may have read images like these with other colours "
                "or geometry. To be sure, use `embed run --renew` on its store, and fit any head again.",
                owner,
            )


def _log_rendering(rendering: Rendering) -> None:
    images = f"bands {rendering.found_bands}" if rendering.found_bands else "pictures"
    if rendering.field_of_view:
        images += f", {rendering.field_of_view:.4g} arcsec across"
    log.info("Images: %s, stretch %s", images, rendering.stretch)


def _log_sample(sample: Sample, rendering: Rendering) -> None:
    if len(sample.band_counts) > 1:
        counts = (
            f"{count} with bands {bands}" if bands else f"{count} pictures"
            for bands, count in sample.band_counts.most_common()
        )
        log.info("They are mixed. Of %d sampled, there are %s.", len(sample.images), list_names(counts))
    if rendering.deep_pictures == FLUX:
        log.info(
            "Picture files of over 8 bits are all taken as flux. If they are finished, give --stretch none."
        )
    elif rendering.deep_pictures == DISPLAY:
        log.info("Picture files of over 8 bits are all taken as finished pictures.")
    if (
        sample.images
        and sample.typical.kind == FLUX
        and sample.typical.data.shape[2] > 1
        and not sample.doubts
    ):
        is_calibrated = sample.typical.jansky is not None
        log.info(
            "Flux: %s",
            "calibrated by the headers"
            if is_calibrated
            else "not calibrated, so the bands are taken to share one scale",
        )
    for doubt in sample.doubts:
        log.warning("%s", doubt)


def log_classes(objects: pl.DataFrame) -> None:
    """Log how many objects each class has. If there are no labels, suggest columns that may hold them."""
    counts = class_counts(objects["label"]) if "label" in objects else {}
    classes = list_names(f"{name} ({count:,})" for name, count in counts.items())
    unlabelled = len(objects) - sum(counts.values())
    remainder = f"; {unlabelled:,} unlabelled" if counts and unlabelled else ""
    log.info("Classes: %s%s", classes or "none", remainder)
    if not counts and (candidates := _possible_label_columns(objects)):
        log.info(
            "If the classes are in a column, such as %s, name it with --label-column.",
            list_names(candidates, 3),
        )


def _possible_label_columns(objects: pl.DataFrame) -> list[str]:
    """Return the names of the text columns in which a few values repeat."""
    texts = objects.drop("id", "file", "label", PROBLEM, strict=False).select(pl.selectors.string())
    texts = texts.drop(pl.selectors.starts_with("_"))
    most_classes = len(objects) / _LEAST_OBJECTS_PER_CLASS
    return [column.name for column in texts if 1 < column.drop_nulls().n_unique() <= most_classes]


def open_dataset(
    dataset: Any, options: SourceOptions, like: Rendering | None = None, *, same_dataset: bool = False
) -> Dataset:
    """List a dataset and choose its rendering.

    Parameters
    ----------
    dataset : object
        A name, path, pattern or URL, or images in memory.
    options : SourceOptions
        The checked source options.
    like : Rendering, optional
        A rendering from which to copy the options that are not set. Settings that the files cannot follow,
        such as bands that they lack, are not copied.
    same_dataset : bool, default False
        Whether `like` was made for this very dataset. If so, no image is read to check it, because the files
        may all have gone.
    """
    if like is None:
        return _open_and_check(dataset, options, None)
    inherited = fill_unset(options, vars(like), READING)
    if same_dataset:
        source = open_source(dataset, fill_unset(inherited, vars(like), SHOWING))
        settings = {**vars(like), **options_set(options, [*READING, *SHOWING])}
        return Dataset(source, Rendering(**settings))
    if options_set(inherited, READING) != options_set(options, READING):
        try:
            candidate = _open_and_check(dataset, inherited, like)
            if candidate.rendering.pixels == like.pixels:
                return candidate
        except UserError:
            if covers_the_sky(dataset_path(dataset)) and not options["cutout"]:
                raise
            # The dataset is opened again below, with the user's options alone.
    return _open_and_check(dataset, options, like)


def _open_and_check(dataset: Any, options: SourceOptions, like: Rendering | None) -> Dataset:
    """List a dataset, and choose its rendering by a sample. Refuse it if no image seems to work."""
    source = open_source(dataset, options)
    rows = _rows_to_try(source.objects)
    if isinstance(source.reader, ServiceReader):
        # A catalogue that is sorted by position may begin with a long stretch outside the survey.
        rows = np.r_[rows[:1], np.random.default_rng(0).permutation(rows[1:])]
    ids = source.objects["id"].gather(rows)
    failures = {}
    for object_id, location in zip(ids, source.locations[rows].to_dicts(), strict=True):
        try:
            pixels = read_pixels(source.reader, location)
            alone = pixels.with_deep_pictures_as(_rule_for_deep_pictures(options, like))
            Picture(alone, _rendering_for(alone, options, like)).image()
        except BadImage as error:
            failures[object_id] = str(error)
        else:
            sample = take_sample(source, pixels, _rule_for_deep_pictures(options, like))
            if sample.typical.kind != FLUX and (
                unused := options_set(options, ["bands", "hdu", "noise_clip"])
            ):
                log.warning(
                    "%s is for FITS and other flux, and leaves pictures as they are.", flag_name(min(unused))
                )
            rendering = _rendering_for(sample.typical, options, like)
            return Dataset(source, replace(rendering, deep_pictures=sample.deep_pictures), sample)
    raise _no_usable_image(failures)


def _rule_for_deep_pictures(options: SourceOptions, like: Rendering | None) -> str | None:
    """Return the kind of pixels that the user or a copied recipe takes deep pictures for, if either says."""
    if options["stretch"]:
        return DISPLAY if options["stretch"] == "none" else FLUX
    return like.deep_pictures if like else None


def _rows_to_try(objects: pl.DataFrame) -> np.ndarray:
    """Return the rows among which to look for a usable image."""
    candidates = candidate_rows(objects)
    first = np.arange(min(_FIRST_ROWS_TRIED, len(candidates)))
    spread = np.linspace(0, len(candidates) - 1, _SPREAD_ROWS_TRIED).astype(int)
    return candidates[np.union1d(first, spread)]


def _no_usable_image(failures: dict[str, str]) -> UserError:
    """Return an error that gives the commonest reason among `failures`, which maps ids to reasons."""
    commonest, _ = Counter(failures.values()).most_common(1)[0]
    example = next(object_id for object_id, reason in failures.items() if reason == commonest)
    summary = f"None of the {len(failures):,} images tried can be used. " if len(failures) > 1 else ""
    return UserError(f"{summary}{example}: {commonest}.")


def _rendering_for(pixels: Pixels, options: SourceOptions, like: Rendering | None) -> Rendering:
    """Return the rendering for a dataset of which `pixels` is one image."""
    if like is not None and like.pixels == pixels.kind:
        options = fill_unset(options, vars(like), SHOWING)
    settings = {"stretch": DEFAULT_STRETCH[pixels.kind], **options_set(options, [*READING, *SHOWING])}
    return Rendering(
        **settings,
        pixels=pixels.kind,
        version=VERSION,
        found_bands=pixels.band_names,
        field_of_view=float(f"{pixels.field_of_view:.4g}") if pixels.field_of_view is not None else None,
    )
