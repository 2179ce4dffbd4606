"""`preview`: a contact sheet of what the backbone will see."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl
from PIL import Image

from embedder.adaptation.posing import framed, frames_of, level_frame
from embedder.images.contact_sheet import Tile, write_sheet
from embedder.inference.adaptations import DEFAULT_SAMPLE
from embedder.inference.additions import announce_bands
from embedder.inference.fast import FAST_SIZE
from embedder.inference.recipes import POSED_SIZE, check_framing, specs_of
from embedder.run.adapting import choose_sample, measure_typical_size
from embedder.sources.base import PROBLEM
from embedder.sources.dataset import Dataset, log_classes, open_dataset
from embedder.sources.options import SourceOptions, source_options
from embedder.sources.pictures import Picture
from embedder.sources.stored import map_pictures, tiles_of
from store.disk.figures import check_figure_path
from store.features.adaptation import POSES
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
    adapt: bool = False,
    fast: bool = False,
    **source: Unpack[SourceOptions],
) -> list[str]:
    """Draw a sample of a dataset as the backbone will see it, without loading the backbone.

    The sample is spread over the classes, and is the same on every call. If an image cannot be used, the
    sheet gives the reason. When the sheet looks right, pass the same options to `embed`.

    Parameters
    ----------
    dataset : str or path or array or list
        A folder, file, glob or pattern, on this machine or at ``s3://`` or ``hf://``; the name of a known
        dataset or a cutout service, such as "demo" or "ps1";
        or images in memory, as an array or as a list of arrays or Pillow images.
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
    adapt : bool, default False
        Draw each object's three posed views beside it, as ``embed(adapt=True)`` makes them. That is also done
        if `like` has such views. The default `size` is then 112.
    fast : bool, default False
        Draw each object as ``embed(fast=True)`` shows it. The default `size` is then 70.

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
    spec = specs_of(like)[0] if like else None
    recipe = spec.recipe if spec else None
    if size is None and (fast or (adapt and spec is None)):
        size = FAST_SIZE if fast else POSED_SIZE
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
    tiles = [replace(tile, subtitle=labels[row]) for tile, row in zip(tiles, rows, strict=True)]
    if fast or (recipe and recipe.model.posed):
        levelled = map_pictures(
            data, ids, lambda image, _: framed(image, level_frame(image, crop), size, rough=True)
        )
        tiles = [
            tile if isinstance(picture, str) else Tile(tile.title, tile.subtitle, picture)
            for tile, picture in zip(tiles, levelled, strict=True)
        ]
    typical = spec.adaptation.typical_size if spec and spec.adaptation else None
    if adapt and typical is None:
        typical = measure_typical_size(choose_sample(data, DEFAULT_SAMPLE))
    if typical is None:
        write_sheet(tiles, out)
    else:
        write_sheet(_with_posed_views(data, tiles, typical, crop, size), out, group_size=1 + len(POSES))
    return ids


def _with_posed_views(data: Dataset, tiles: list[Tile], typical: float, crop: float, size: int) -> list[Tile]:
    """Return the objects' tiles, each followed by a tile for each of its posed views."""

    def posed_tiles(image: Image.Image, _: Picture) -> list[Tile]:
        return [
            Tile("posed", f"{frame.width:.0%} of the width", framed(image, frame, size))
            for frame in frames_of(image, typical, crop)
        ]

    sheet = []
    for tile, posed in zip(
        tiles, map_pictures(data, [tile.title for tile in tiles], posed_tiles), strict=True
    ):
        sheet += [tile, *([Tile("", None)] * len(POSES) if isinstance(posed, str) else posed)]
    return sheet


def _stratified_sample(labels: pl.Series, problems: pl.Series, count: int) -> list[int]:
    """Return `count` row numbers in ascending order, drawn from each class in turn with a fixed seed.

    Objects that are known to have no image are drawn last.
    """
    objects = pl.DataFrame({"label": labels, "has_no_image": problems.is_not_null()}).with_row_index("row")
    shuffled = objects[np.random.default_rng(0).permutation(len(labels))]
    ranked = shuffled.with_columns(rank_in_class=pl.int_range(pl.len()).over("label"))
    drawn = ranked.sort("has_no_image", "rank_in_class", maintain_order=True).head(count)
    return drawn["row"].sort().to_list()
