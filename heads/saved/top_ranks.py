"""Noticing that newly labelled objects were taken from the top of a head's ranking."""

import logging
from contextlib import suppress

import numpy as np
import polars as pl
from upath import UPath

from heads.data.columns import from_store
from heads.data.matching import matching_features
from heads.saved.head import Head, load_head
from store.head_folder.folder import head_names, head_path, is_previous, read_card
from store.messages.errors import DamageError, UserError
from store.messages.log import log
from store.objects.labels import with_labels
from store.objects.table import read_objects

__all__ = ["describe_top_ranks"]

_HEADS_TRIED = 5
_MOST_SAMPLED = 2000
# The top is at least this share of the unlabelled objects. It is widened to hold all the new ones, times this
# margin, but is never more than half.
_LEAST_TOP_SHARE = 0.1
_MARGIN = 1.5
# A fair sample sets off the warning less often than this, for each head.
_FALSE_ALARMS = 0.001


def describe_top_ranks(root: UPath, new_ids: pl.Series) -> str | None:
    """Return a sentence if most of these objects rank at the top of the unlabelled ones by a recent head."""
    objects = with_labels(root, read_objects(root, []))
    is_new = objects["id"].is_in(new_ids.implode())
    new = np.flatnonzero(is_new)
    pool = np.flatnonzero(is_new | objects["label"].is_null())
    if not 0 < len(new) < len(pool):
        return None
    top_share = float(np.clip(_MARGIN * len(new) / len(pool), _LEAST_TOP_SHARE, 0.5))
    samples = [np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_SAMPLED]) for rows in (new, pool)]

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    log.addFilter(is_error)  # What a head has to say about its inputs is no concern of `store label`.
    try:
        for name in _latest_heads(root):
            with suppress(UserError, DamageError):  # A head that no longer applies must not stop a labelling.
                head = load_head(head_path(root, name)).cascade_probe()
                if finding := _find_in(head, name, root, samples, top_share):
                    return finding
    finally:
        log.removeFilter(is_error)
    return None


def _latest_heads(root: UPath) -> list[str]:
    fitted = {}
    for name in head_names(root):
        with suppress(UserError, DamageError):
            fitted[name] = read_card(head_path(root, name))["fitted"]
    return sorted((name for name in fitted if not is_previous(name)), key=fitted.__getitem__)[::-1][
        :_HEADS_TRIED
    ]


def _find_in(head: Head, name: str, root: UPath, samples: list[np.ndarray], top_share: float) -> str | None:
    """Compare a head's outputs for two `samples` of rows: the new objects, and all the unlabelled ones."""
    from scipy.stats import binom

    if any(spec.own_backbone for spec in head.specs.values()):
        return None  # It would have to read the images.
    sets = {key: matching_features(root, spec, key, name) for key, spec in head.specs.items()}
    blocks = [
        [head.predictor.table(columns) for _, columns in from_store(sets, head.specs, rows)]
        for rows in samples
    ]
    if not all(blocks):
        return None
    new, pool = map(pl.concat, blocks)
    outputs = head.predictor.output_columns
    in_top = {column: int((new[column] > pool[column].quantile(1 - top_share)).sum()) for column in outputs}
    column = max(outputs, key=in_top.__getitem__)
    chance = len(outputs) * binom.sf(in_top[column] - 1, len(new), top_share)
    if 2 * in_top[column] <= len(new) or chance > _FALSE_ALARMS:
        return None
    return (
        f"{in_top[column] / len(new):.0%} of the newly labelled objects are in the top {top_share:.0%} of "
        f"the unlabelled ones, as the head {name} ranks them by {column}."
    )
