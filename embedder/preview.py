"""`preview`: a contact sheet of what the backbone will see."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from embedder.images.contact_sheet import write_sheet
from embedder.inference.recipes import check_framing, specs_of
from embedder.sources.base import PROBLEM
from embedder.sources.dataset import open_dataset
from embedder.sources.options import (
    SourceOptions,
    source_options,
)
from embedder.sources.stored import tiles_of
from store.disk.figures import check_figure_path
from store.messages.errors import check_range
from store.options.signatures import with_options
from store.options.types import Location

__all__ = ["preview"]

_MOST = 400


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
    """Draw a `sample` of objects, spread over the classes and the dataset, into `out`. Returns their ids."""
    check_range("--sample", sample, 1, _MOST)
    check_figure_path(out)
    recipe = specs_of(like)[0].recipe if like else None
    size, crop = check_framing(size, crop, recipe.model if recipe else None)
    data = open_dataset(dataset, source_options(**source), recipe.rendering if recipe else None)
    data.announce()
    objects = data.source.objects
    labels = objects.get_column("label", default=pl.repeat(None, len(objects), eager=True))
    rows = _spread(labels, objects.get_column(PROBLEM, default=labels.clear(len(labels))), sample)
    ids = objects["id"].gather(rows).to_list()
    tiles = tiles_of(data, ids, crop, size)
    write_sheet([replace(tile, subtitle=labels[row]) for tile, row in zip(tiles, rows, strict=True)], out)
    return ids


def _spread(labels: pl.Series, problems: pl.Series, sample: int) -> list[int]:
    """Take from each class in turn, at random but always the same. Objects without an image come last."""
    shuffled = pl.DataFrame({"label": labels, "absent": problems.is_not_null()}).with_row_index()[
        np.random.default_rng(0).permutation(len(labels))
    ]
    turns = shuffled.with_columns(turn=pl.int_range(pl.len()).over("label"))
    return turns.sort("absent", "turn", maintain_order=True).head(sample)["index"].sort().to_list()
