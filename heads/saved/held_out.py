"""Predictions for a head's labelled objects that come from models which did not train on them."""

import numpy as np
import polars as pl

from heads.predictors.classifier import Classifier
from heads.saved.head import Head

__all__ = [
    "OUT_OF_FOLD",
    "describe_held_out",
    "held_out_once",
    "recognise",
    "with_held_out",
    "with_prior_applied",
]

OUT_OF_FOLD = "out-of-fold"
"""The `split` of a row that a final head has taken from its cross-fitting."""


def held_out_once(head: Head, *, fair: bool = True) -> pl.DataFrame:
    """Return the truth and one held-out prediction, before any prior, for as many objects as have one.

    A final head has one for every labelled object, of which `fair` leaves out those that a model picked. For
    another head it is that of the first split to test the object. `split` says which sort it is.
    """
    if head.cross_fit is None:
        first_tests = head.held_out.unique(["store", "id"], keep="first", maintain_order=True)
        return first_tests.with_columns(split=pl.lit("test"))
    table = head.cross_fit.out_of_fold
    return (table.filter(~pl.col("picked")) if fair else table).with_columns(split=pl.lit(OUT_OF_FOLD))


def describe_held_out(head: Head, objects: int) -> str:
    """Return words for so many rows of `held_out_once`."""
    if head.cross_fit is not None:
        return f"the out-of-fold predictions for {objects:,} labelled objects"
    splits = len(head.card["chosen"])
    if splits == 1:
        return f"the {objects:,} test objects of the only split"
    return (
        f"the {objects:,} objects that are in the test set of any of the {splits} splits, each counted once"
    )


def with_prior_applied(head: Head, held_out: pl.DataFrame) -> pl.DataFrame:
    """Return held-out predictions as the head would give them, which is with its prior if it has one."""
    predictor = head.predictor
    if not isinstance(predictor, Classifier) or predictor.prior is None:
        return held_out
    probabilities = np.column_stack([held_out[name] for name in predictor.output_columns])
    return held_out.with_columns(predictor.answers(probabilities))


def recognise(head: Head, known: pl.DataFrame, objects: pl.DataFrame, store_id: str | None) -> pl.Series:
    """Return, for each of the `objects`, its index among the head's `known` ones, or null.

    In a store that the head was fitted on, objects go by their `id`. Elsewhere they go by their `pixel_hash`.
    """
    known = known.select("store", "id").with_row_index()
    if store_id in head.card["stores"]:
        key = "id"
        known = known.filter(store=store_id)
    elif head.pixel_hashes is not None:
        key = "pixel_hash"
        known = known.join(head.pixel_hashes, on=["store", "id"], maintain_order="left")
    else:
        return known["index"].clear(len(objects))
    known = known.unique(key, keep="first")
    return objects.select(key).join(known, on=key, how="left", maintain_order="left")["index"]


def with_held_out(
    head: Head, predictions: pl.DataFrame, objects: pl.DataFrame, store_id: str | None
) -> pl.DataFrame:
    """Return the `predictions` for some `objects`, with held-out ones in the place of all that have one.

    The column `split` marks those rows. It is added if there is none.
    """
    held_out = with_prior_applied(head, held_out_once(head, fair=False))
    indices = recognise(head, held_out, objects, store_id)
    rows = indices.is_not_null().arg_true()
    replacements = held_out[indices.drop_nulls()].drop("store", "id", "label", strict=False)
    if "split" not in predictions:
        predictions = predictions.with_columns(split=pl.lit(None, pl.String))
    for name in set(predictions.columns) & set(replacements.columns):
        # One column at a time is copied, to bound the memory.
        predictions = predictions.with_columns(predictions[name].clone().scatter(rows, replacements[name]))
    return predictions
