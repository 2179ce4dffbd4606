"""The objects that a backbone was fine-tuned on. Their features flatter, so no head is scored on them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from store.messages.errors import UserError
from store.messages.log import log
from store.objects.groups import same_object_groups
from store.objects.splits import Split

__all__ = ["training_sides", "was_trained_on", "without_leakage"]

_IDENTITY = ["pixel_hash", "ra", "dec"]


def was_trained_on(objects: pl.DataFrame, seen: pl.DataFrame) -> np.ndarray:
    """Which `objects` are in `seen`: by `store` and `id`, by their pixels, or by their position."""
    groups = same_object_groups(
        pl.concat([objects.select(_IDENTITY), seen.select(_IDENTITY)], how="vertical_relaxed")
    )
    names, known = (table.select(pl.concat_str("store", "id")).to_series() for table in (objects, seen))
    return np.isin(groups[: len(objects)], groups[len(objects) :]) | names.is_in(known.implode()).to_numpy()


def training_sides(objects: pl.DataFrame, seen: pl.DataFrame) -> pl.Series:
    """The side that each of the `objects` was seen on, or test if it was not."""
    learnt, used = was_trained_on(objects, seen.filter(side="train")), was_trained_on(objects, seen)
    return pl.Series("split", np.select([learnt, used], ["train", "val"], "test"))


def without_leakage(splits: list[Split], objects: pl.DataFrame, seen: Sequence[pl.DataFrame]) -> list[Split]:
    """Only the first split, if any of the objects have been seen: the others test on its training side."""
    if (
        not seen
        or not (used := was_trained_on(objects, every := pl.concat(seen, how="vertical_relaxed"))).any()
    ):
        return splits
    first, learnt = splits[0], was_trained_on(objects, every.filter(side="train"))
    split = Split(first.train, first.val[~learnt[first.val]], first.test[~used[first.test]])
    if not (len(split.val) and len(split.test)):
        raise UserError(
            "The backbone was fine-tuned on every validation or test object, so nothing can be scored. "
            "Label others, or choose other --features."
        )
    if len(splits) > 1:
        log.info("A backbone was fine-tuned on these objects, so only the first split is used.")
    if dropped := len(first.val) + len(first.test) - len(split.val) - len(split.test):
        log.warning("Left out %s held-out objects that a backbone was fine-tuned on.", f"{dropped:,}")
    return [split]
