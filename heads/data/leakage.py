"""Keeping the objects that a backbone was fine-tuned on out of test sets: scoring on them would leak."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from store.messages.errors import UserError
from store.messages.log import log
from store.objects.groups import same_object_groups
from store.objects.splits import Split

__all__ = ["IDENTIFYING_COLUMNS", "training_sides", "was_trained_on", "without_leakage"]

IDENTIFYING_COLUMNS = ["pixel_hash", "ra", "dec"]
"""The columns by which an object is recognised under another id, or in another store."""


def was_trained_on(objects: pl.DataFrame, finetuned_on: pl.DataFrame) -> np.ndarray:
    """Return a mask of the `objects` that are in `finetuned_on`: by store and id, pixels, or position."""
    both = [objects.select(IDENTIFYING_COLUMNS), finetuned_on.select(IDENTIFYING_COLUMNS)]
    groups = same_object_groups(pl.concat(both, how="vertical_relaxed"))
    same_pixels_or_position = np.isin(groups[: len(objects)], groups[len(objects) :])
    same_id = _global_ids(objects).is_in(_global_ids(finetuned_on).implode()).to_numpy()
    return same_pixels_or_position | same_id


def training_sides(objects: pl.DataFrame, finetuned_on: pl.DataFrame) -> pl.Series:
    """Return "train" or "val" for the `objects` that a fine-tuning used so, and "test" for the rest."""
    in_training = was_trained_on(objects, finetuned_on.filter(side="train"))
    in_training_or_validation = was_trained_on(objects, finetuned_on)
    sides = np.select([in_training, in_training_or_validation], ["train", "val"], "test")
    return pl.Series("split", sides)


def without_leakage(
    splits: list[Split], objects: pl.DataFrame, finetuned_on: Sequence[pl.DataFrame]
) -> list[Split]:
    """Return the splits on which a head can be scored fairly. `finetuned_on` has a table for each backbone.

    If a backbone was fine-tuned on any of the `objects`, only the first split is kept, because the others
    test on its training set. Its validation set then loses the objects that a backbone was trained on, and
    its test set loses those that a backbone was trained or validated on.
    """
    if not finetuned_on:
        return splits
    all_finetuned_on = pl.concat(finetuned_on, how="vertical_relaxed")
    in_training_or_validation = was_trained_on(objects, all_finetuned_on)
    if not in_training_or_validation.any():
        return splits
    in_training = was_trained_on(objects, all_finetuned_on.filter(side="train"))

    first = splits[0]
    val = first.val[~in_training[first.val]]
    test = first.test[~in_training_or_validation[first.test]]
    if not (len(val) and len(test)):
        raise UserError(
            "The backbone was fine-tuned on every validation or test object, so nothing can be scored. "
            "Label others, or choose other --features."
        )
    if len(splits) > 1:
        log.info("A backbone was fine-tuned on these objects, so only the first split is used.")
    if dropped := len(first.val) + len(first.test) - len(val) - len(test):
        log.warning("Left out %s held-out objects that a backbone was fine-tuned on.", f"{dropped:,}")
    return [Split(first.train, val, test)]


def _global_ids(objects: pl.DataFrame) -> pl.Series:
    """Return ids that are unique across stores."""
    return objects.select(pl.concat_str("store", "id")).to_series()
