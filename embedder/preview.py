"""`preview`: a contact sheet of what the backbone will see."""

from typing import Any, Unpack

import numpy as np
import polars as pl

from embedder.dataset import open_dataset
from embedder.images.render import render, resize
from embedder.sheet import Tile, check_picture_name, write_sheet
from embedder.sources.base import PROBLEM, fetch, reason
from embedder.sources.flags import Flags, SourceFlags
from embedder.specs import check_framing, specs_of
from store.console import progress
from store.errors import in_range
from store.layout import Location

__all__ = ["preview"]

_MOST = 400


def preview(
    dataset: Any,
    out: Location = "preview.png",
    *,
    count: int = 24,
    size: int | None = None,
    crop: float | None = None,
    like: Location | None = None,
    **source: Unpack[SourceFlags],
) -> list[str]:
    """Draw `count` objects, spread over the classes and the dataset, into `out`. Returns their ids."""
    in_range("--count", count, 1, _MOST)
    check_picture_name(out)
    recipe = specs_of(like)[0].recipe if like else None
    size, crop = check_framing(size, crop, recipe.model if recipe else None)
    data = open_dataset(dataset, Flags.checked(source), recipe.rendering if recipe else None)
    data.announce()
    objects = data.source.objects
    labels = objects.get_column("label", default=pl.repeat(None, len(objects), eager=True))
    rows = _spread(labels, objects.get_column(PROBLEM, default=labels.clear(len(labels))), count)
    tiles = []
    with progress("Reading", len(rows)) as advance:
        for row, where in zip(rows, data.source.where[rows].to_dicts(), strict=True):
            name, label = objects["id"][row], labels[row]
            try:
                pixels = fetch(data.source.reader, where)
                picture = resize(render(pixels, data.rendering), size, crop)
            except Exception as error:
                tiles.append(Tile(name, label, problem=reason(error)))
            else:
                tiles.append(Tile(name, label, picture, tilt=pixels.tilt, padded=bool(pixels.padded)))
            advance(1)
    write_sheet(tiles, out)
    return [tile.title for tile in tiles]


def _spread(labels: pl.Series, problems: pl.Series, count: int) -> list[int]:
    """Take from each class in turn, at random but always the same. Objects without an image come last."""
    shuffled = pl.DataFrame({"label": labels, "absent": problems.is_not_null()}).with_row_index()[
        np.random.default_rng(0).permutation(len(labels))
    ]
    turns = shuffled.with_columns(turn=pl.int_range(pl.len()).over("label"))
    return turns.sort("absent", "turn", maintain_order=True).head(count)["index"].sort().to_list()
