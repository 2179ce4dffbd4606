"""Keeping candidates that a head has ranked out of the test sets, since they are no fair sample."""

from importlib.metadata import entry_points

import polars as pl
from upath import UPath

from store.head_folder.folder import head_names
from store.messages.log import log
from store.objects.labels import TRAIN_ONLY, picked_among, picked_ids, read_label_log, unbroken_entries

__all__ = ["warn_of_top_ranks", "with_origins"]


def with_origins(root: UPath, entries: pl.DataFrame, table_name: str, *, train_only: bool) -> pl.DataFrame:
    """Return a table's entries with their `origin`, which with `train_only` keeps them to training.

    That holds also for labels that the same table has given before. An object that was labelled in another
    way keeps its sides: taking the known objects that rank highest out of the test sets would bias those.
    """
    origin = f"table:{table_name}"
    if not train_only:
        return entries.with_columns(origin=pl.lit(origin))
    earlier = unbroken_entries(read_label_log(root, with_grades=True))
    is_picked = entries["id"].is_in(picked_among(earlier).implode())
    # Two tables may have one name, so an edit is this table's only if the table has all of its objects too.
    is_own = ((pl.col("origin") == origin) & pl.col("id").is_in(entries["id"].implode())).all().over("edit")
    from_elsewhere = earlier.filter(pl.col("id").is_first_distinct() & ~is_own)["id"]
    keeps_sides = entries["id"].is_in(from_elsewhere.implode()) & ~is_picked
    if keeps_sides.any():
        log.warning(
            "%s object(s) had a label or grade from elsewhere, "
            "so they stay in any test set that they are in. "
            "If that label was a candidate's too, undo its edit with `store history --undo`, "
            "and repeat this.",
            f"{entries['id'].filter(keeps_sides).n_unique():,}",
        )
    return entries.with_columns(
        origin=pl.when(keeps_sides).then(pl.lit(origin)).otherwise(pl.lit(TRAIN_ONLY + table_name)),
        restates=~keeps_sides & ~is_picked,
    )


def warn_of_top_ranks(root: UPath, new_ids: pl.Series) -> None:
    """Warn if most of the objects that have just got their first label are among a head's top ranks."""
    if not head_names(root):
        return
    new_ids = new_ids.filter(~new_ids.is_in(picked_ids(root).implode())).unique()
    # Applying a head is the job of the package `heads`, which this one cannot import.
    for entry_point in entry_points(group="skyembed.heads", name="top_ranks"):
        if finding := entry_point.load()(root, new_ids):
            log.warning(
                "%s If you chose them by that ranking, they are no fair sample, and testing on them would "
                "bias the scores. Repeat this command with --train-only.",
                finding,
            )
