"""`predict`: apply a head to a store, or to new images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from embedder.models.names import Weights
from embedder.sources.options import (
    SourceOptions,
    source_options,
)
from heads.data.targets import Target
from heads.options import Prior
from heads.predictors.cascade import SHARE, cascade_scores
from heads.predictors.classifier import Classifier
from heads.saved.applying import on_dataset, on_store
from heads.saved.head import Head, load_head
from store.disk.layout import catalog_of
from store.disk.tables import check_not_catalog, check_out, tidy_positions, write_table
from store.head_folder.folder import find_head, store_of
from store.messages.errors import UserError, flag_name
from store.messages.log import log
from store.objects.catalogs.values import as_number
from store.objects.table import find_columns
from store.options.signatures import with_options
from store.options.types import Location
from store.options.values import drop_unset, split_commas

__all__ = ["predict"]


@with_options
def predict(
    head: Location,
    *,
    store: Location | None = None,
    dataset: Any = None,
    features: str | Sequence[str] | None = None,
    prior: Prior | None = None,
    cascade: bool = False,
    share: float | None = None,
    out: Location | None = None,
    sort: str | None = None,
    ascending: bool = False,
    top: int | None = None,
    unlabelled_only: bool = False,
    keep: Sequence[str] = (),
    backbone: Weights = None,
    device: str = "auto",
    **source: Unpack[SourceOptions],
) -> pl.DataFrame:
    """Predictions for the objects of `store`, or for `dataset`, which is embedded by the head's recipe.

    `head` is a name in the store, or a head's folder. `sort` puts the highest values of a column first,
    `top` keeps so many rows, `unlabelled_only` only those without a label, and `keep` copies columns of the
    objects table. With `cascade`, a fine-tuned head's probe answers for all, and the head itself reads only
    the images that the probe is least sure of: about a `share` of 0.35.
    """
    check_out(out)
    options = source_options(**source)
    if top is not None and top < 1:
        raise UserError(f"--top must be at least 1, not {top}.")
    if dataset is None and (given := drop_unset(options)):
        raise UserError(f"{flag_name(min(given))} goes with --dataset. A store is already embedded.")
    folder = find_head(head, store)
    loaded, keep = load_head(folder), split_commas(keep) or []
    share = _cascade_share(loaded, cascade, share)
    if prior is not None:
        if not isinstance(loaded.predictor, Classifier):
            raise UserError("--prior is for classifiers. Leave it out.")
        loaded = replace(loaded, predictor=loaded.predictor.with_prior(prior))
        if loaded.cascade:
            loaded = replace(
                loaded, cascade=replace(loaded.cascade, probe=loaded.cascade.probe.with_prior(prior))
            )
    if dataset is None:
        root = store_of(folder, store)
        check_not_catalog(out, catalog_of(root))
        table = on_store(loaded, folder, root, split_commas(features), keep, device, share)
    else:
        check_not_catalog(out, options["catalog"])
        table = on_dataset(loaded, folder, dataset, options, keep, backbone, device, share)
    _warn_of_shift(table["rejected"], loaded.predictor.false_alarms)
    if share is not None:
        _report_cascade(cascade_scores(table))
    if unlabelled_only:
        table = _unlabelled(table, loaded.target)
    if sort is not None:
        [sort] = find_columns([sort], table.columns, "--sort")
        descending = not ascending and table[sort].dtype != pl.String
        table = table.sort(sort, descending=descending, nulls_last=True, maintain_order=True)
    table = tidy_positions(table).head(top or len(table))
    if out is not None:
        write_table(table, out)
    return table


def _cascade_share(head: Head, cascade: bool, share: float | None) -> float | None:
    if not cascade and share is None:
        return None
    if head.cascade is None:
        raise UserError("A cascade needs a head from `heads finetune`. Leave out --cascade and --share.")
    if share is not None and not 0 <= share <= 1:
        raise UserError(f"--share is a fraction from 0 to 1, not {share}.")
    return SHARE if share is None else share


def _report_cascade(scores: dict[str, Any]) -> None:
    log.info("The fine-tuned model read %.1f%% of the images.", 100 * scores["share"])
    if scores["objects"]:
        log.info(
            "Accuracy on the %s held-out labelled objects: %.4f.",
            f"{scores['objects']:,}",
            scores["accuracy"],
        )


def _unlabelled(table: pl.DataFrame, target: Target) -> pl.DataFrame:
    if not target.numeric:
        return table.filter(pl.col("label").is_null()) if "label" in table else table
    known = [as_number(table[name]).is_finite().fill_null(False) for name in target.columns if name in table]
    return table.filter(~pl.all_horizontal(known)) if known else table


def _warn_of_shift(rejected: pl.Series, expected: float) -> None:
    """The margin allows for a threshold that came from few validation objects, and for few objects here."""
    share = rejected.sum() / len(rejected)
    if share > expected + 0.15 + 1 / np.sqrt(len(rejected)):
        log.warning(
            "These objects look unlike the training data: %.0f%% are rejected, against %.0f%% there. "
            "Do not trust the probabilities. Compare with `embed preview`, or label some and fit again.",
            *(100 * share, 100 * expected),
        )
