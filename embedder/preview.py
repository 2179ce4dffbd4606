"""`preview`: a contact sheet of what the backbone will see."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from embedder.images.contact_sheet import write_sheet
from embedder.inference.additions import announce_bands
from embedder.inference.recipes import check_framing, specs_of
from embedder.sources.base import PROBLEM
from embedder.sources.dataset import log_classes, open_dataset
from embedder.sources.options import SourceOptions, source_options
from embedder.sources.stored import tiles_of
from store.disk.figures import check_figure_path
from store.messages.errors import check_range
from store.operations.outputs import guard_output
from store.options.signatures import with_options
from store.options.types import Location

__all__ = ["preview"]

_LARGEST_SAMPLE = 400


@with_options
def preview(
    dataset: Any,
    out: Location = "preview.png",
    *,
    sample: int = 24,
    size: int | None = None,
    crop: float | None = None,
    like: Location | None = None,
    **source: Unpack[SourceOptions],
) -> list[str]:
    """Draw a sample of a dataset as the backbone will see it, without loading the backbone.

    The sample is spread over the classes, and is the same on every call. If an image cannot be used, the
    sheet gives the reason. When the sheet looks right, pass the same options to `embed`.

    Parameters
    ----------
    dataset : str or path or array or list
        A folder, file, glob or pattern, on this machine or at ``s3://``; the name of a known dataset, such as
        "demo"; or images in memory, as an array or as a list of arrays or Pillow images.
    out : str or path, default 'preview.png'
        The contact sheet to write: a .png, .jpg, .pdf or .svg file.
    sample : int, default 24
        How many objects to show, from 1 to 400.
    size : int, optional
        The side of the picture that the backbone sees, in pixels. The default is 224, or the size of `like`.
    crop : float, optional
        The fraction of the width to keep, about the centre. The default is 1, or the crop of `like`.
    like : str or path, optional
        A store or a head, from whose recipe the options that are not given are copied.

    Returns
    -------
    list of str
        The ids of the objects shown, in their order on the sheet.

    Examples
    --------
    >>> ids = skyembed.preview("demo", "sheet.png", sample=4, stretch="lupton", crop=0.6)
    >>> len(ids)
    4
    """
    check_range("--sample", sample, 1, _LARGEST_SAMPLE)
    check_figure_path(out)
    guard_output(out, dataset, like, catalog=source.get("catalog"))
    recipe = specs_of(like)[0].recipe if like else None
    size, crop = check_framing(size, crop, recipe.model if recipe else None)
    data = open_dataset(dataset, source_options(**source), recipe.rendering if recipe else None)
    data.announce()
    if data.sample.images:
        announce_bands(recipe.model.band_groups if recipe else None, data.sample.typical)
    objects = data.source.objects
    log_classes(objects)
    all_null = pl.repeat(None, len(objects), eager=True)
    labels = objects.get_column("label", default=all_null)
    problems = objects.get_column(PROBLEM, default=all_null)
    rows = _stratified_sample(labels, problems, sample)
    ids = objects["id"].gather(rows).to_list()
    tiles = tiles_of(data, ids, crop, size)
    write_sheet([replace(tile, subtitle=labels[row]) for tile, row in zip(tiles, rows, strict=True)], out)
    return ids


def _stratified_sample(labels: pl.Series, problems: pl.Series, count: int) -> list[int]:
    """Return `count` row numbers in ascending order, drawn from each class in turn with a fixed seed.

    Objects that are known to have no image are drawn last.
    """
    objects = pl.DataFrame({"label": labels, "has_no_image": problems.is_not_null()}).with_row_index("row")
    shuffled = objects[np.random.default_rng(0).permutation(len(labels))]
    ranked = shuffled.with_columns(rank_in_class=pl.int_range(pl.len()).over("label"))
    drawn = ranked.sort("has_no_image", "rank_in_class", maintain_order=True).head(count)
    return drawn["row"].sort().to_list()
