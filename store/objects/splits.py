"""Train, validation and test sides: dealt once, kept by id, and never moved."""

import hashlib
from dataclasses import dataclass

import numpy as np
import polars as pl
from upath import UPath

from store.disk.files import append_part, list_parts, locked, read_parquet
from store.messages.errors import UserError, check_range, list_names
from store.messages.log import log
from store.objects.groups import same_object_groups
from store.objects.labels import proposed_ids

__all__ = [
    "FIXED_SPLIT",
    "MAX_SPLITS",
    "SIDES",
    "STRATUM",
    "Split",
    "assign_splits",
    "pool_splits",
    "saved_sides",
]

SIDES = ("train", "val", "test")
FIXED_SPLIT = "fixed_split"
"""The column of the objects table that holds a side which the dataset itself gave."""

STRATUM = "_stratum"
"""An optional column to stratify by, in place of the label."""

MAX_SPLITS = 100

_SHARES = (0.70, 0.15, 0.15)
_FIRST_SEED = 42
_UNDEALT = -1
_EMPTY = pl.DataFrame(schema={"id": pl.String, "split": pl.Int32, "side": pl.String})


@dataclass(frozen=True)
class Split:
    """Positions, in the table that was dealt, of each side's objects."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def assign_splits(
    root: UPath, labelled: pl.DataFrame, count: int, group_column: str | None = None
) -> list[Split]:
    """The store's first `count` splits of these objects, dealing in those that have no side yet.

    `labelled` has `id`, `label`, `ra`, `dec` and `pixel_hash`. If it has fixed sides, they make one split.
    Splits by a `group_column`, whose values are in `GROUP`, are a family of their own. An object
    whose label was asked for is dealt to train.
    """
    check_range("--splits", count, 1, MAX_SPLITS)
    groups = same_object_groups(labelled)
    _check_class_sizes(labelled["label"], groups, group_column)
    classes = labelled.get_column(STRATUM, default=labelled["label"]).rank("dense").to_numpy() - 1
    fixed = _codes(labelled.get_column(FIXED_SPLIT, default=pl.Series([None] * len(labelled))))
    is_fixed = bool((fixed != _UNDEALT).any())
    # Sides that the dataset lacks are taken out of its training folder. Those it has get nothing more.
    open_sides = [0, *(side for side in (1, 2) if side not in fixed)]
    if len(open_sides) > 1:
        fixed[fixed == 0] = _UNDEALT
    if is_fixed:
        taken = "".join(f", with {SIDES[side]} taken out of train" for side in open_sides[1:])
        log.info("Using the dataset's own split%s.", taken)

    family = f"by-{hashlib.sha256(group_column.encode()).hexdigest()[:12]}" if group_column else "default"
    folder = root / "splits" / family
    with locked(root, "tables"):
        saved = pl.concat([_EMPTY, *map(read_parquet, list_parts(folder))])
        asked = labelled["id"].is_in(proposed_ids(root).implode()).to_numpy()
        fixed[asked & (fixed == _UNDEALT)] = 0
        dealt, news = [], []
        for number in range(1 if is_fixed else count):
            known = saved.filter(pl.col("split") == number).unique("id", keep="first")
            before = _codes(labelled.join(known, on="id", how="left", maintain_order="left")["side"])
            start = np.where(before == _UNDEALT, fixed, before)
            sides = _deal(start, classes, groups, open_sides, _FIRST_SEED + number)
            # What was dealt to a side before the dataset had its own is no part of that side.
            dealt.append(np.where(np.isin(sides, open_sides) | (sides == fixed), sides, _UNDEALT))
            table = labelled.select("id", split=pl.lit(number, pl.Int32), side=pl.Series(SIDES).gather(sides))
            news.append(table.filter(before == _UNDEALT))
        splits = [_without_leaks(sides, groups, number) for number, sides in enumerate(dealt)]
        for split in splits:
            _check_sides(split, labelled["label"])
        if len(new := pl.concat(news)):
            append_part(folder, new)
    _warn_of_absent_classes(splits, labelled["label"])
    return splits


def saved_sides(root: UPath, objects: pl.DataFrame) -> pl.DataFrame:
    """`id`, `split` and `side`, as dealt so far. The dataset's own sides, in `objects`, are split −1."""
    saved = pl.concat([_EMPTY, *map(read_parquet, list_parts(root / "splits" / "default"))])
    if FIXED_SPLIT in objects:
        fixed = objects.select("id", split=pl.lit(-1, pl.Int32), side=pl.col(FIXED_SPLIT).cast(pl.String))
        saved = pl.concat([saved, fixed.drop_nulls()])
    return saved.unique(["id", "split"], keep="first")


def pool_splits(dealt: list[list[Split]], tables: list[pl.DataFrame]) -> list[Split]:
    """Join several stores' splits, by position in their tables end to end.

    One with a fixed split repeats it.
    """
    if len(tables) == 1:
        return dealt[0]
    groups = same_object_groups(pl.concat(tables, how="diagonal_relaxed"))
    starts, joined = np.cumsum([0, *map(len, tables)]), []
    for number in range(max(map(len, dealt))):
        sides = np.full(len(groups), _UNDEALT)
        for start, splits in zip(starts, dealt, strict=False):
            for code, side in enumerate(SIDES):
                sides[start + getattr(splits[number % len(splits)], side)] = code
        joined.append(_without_leaks(sides, groups, number))
        if not (len(joined[-1].val) and len(joined[-1].test)):
            raise UserError(
                "The stores hold the same objects, which leaves none to test on. Pool different ones."
            )
    return joined


def _codes(sides: pl.Series) -> np.ndarray:
    codes = sides.cast(pl.String).replace_strict(SIDES, [0, 1, 2], default=_UNDEALT, return_dtype=pl.Int64)
    return codes.to_numpy(writable=True)


def _check_class_sizes(labels: pl.Series, groups: np.ndarray, group_column: str | None) -> None:
    sizes = pl.DataFrame({"label": labels, "group": groups}).group_by("label").agg(pl.n_unique("group"))
    if small := sorted(sizes.filter(pl.col("group") < len(SIDES)).rows()):
        what = f"groups of {group_column}" if group_column else "distinct objects"
        fix = "give --group-column a finer column" if group_column else "label more"
        raise UserError(
            f"Too few {what} to split into train, validation and test in "
            f"{list_names(f'{name} ({size})' for name, size in small)}. A class needs at least {len(SIDES)}: "
            f"{fix}, or leave it out with --drop-class NAME."
        )


def _deal(
    sides: np.ndarray, classes: np.ndarray, groups: np.ndarray, open_sides: list[int], seed: int
) -> np.ndarray:
    """Give each group without a side, in random order, to the side furthest short of its class's share."""
    group_side = _earliest_side(sides, groups)
    sides = np.where(sides == _UNDEALT, group_side[groups], sides)
    counts = np.zeros((classes.max() + 1, len(SIDES)), int)
    np.add.at(counts, (classes[sides != _UNDEALT], sides[sides != _UNDEALT]), 1)
    tallies = counts.tolist()
    group_class = classes[np.unique(groups, return_index=True)[1]].tolist()
    group_size = np.bincount(groups).tolist()
    for group in np.random.default_rng(seed).permutation(np.flatnonzero(group_side == _UNDEALT)).tolist():
        tally = tallies[group_class[group]]
        # Empty sides are served first; after that, this is Sainte-Laguë's rule.
        side = min((tally[s] > 0, (tally[s] + 0.5) / _SHARES[s], s) for s in open_sides)[2]
        tally[side] += group_size[group]
        group_side[group] = side
    return np.where(sides == _UNDEALT, group_side[groups], sides)


def _earliest_side(sides: np.ndarray, groups: np.ndarray) -> np.ndarray:
    earliest = np.full(groups.max() + 1, len(SIDES))
    np.minimum.at(earliest, groups[sides != _UNDEALT], sides[sides != _UNDEALT])
    return np.where(earliest == len(SIDES), _UNDEALT, earliest)


def _without_leaks(sides: np.ndarray, groups: np.ndarray, number: int) -> Split:
    """Fixed folders or a changed file can put copies on two sides. Only the earlier side keeps its own."""
    honest = (sides == _earliest_side(sides, groups)[groups]) | (sides == _UNDEALT)
    if not honest.all():
        log.warning(
            "Split %d: left out %d held-out objects that are copies of others on an earlier side.",
            *(number + 1, (~honest).sum()),
        )
    return Split(*(np.flatnonzero(honest & (sides == side)) for side in range(len(SIDES))))


def _warn_of_absent_classes(splits: list[Split], labels: pl.Series) -> None:
    """Groups, fixed folders, or sides that were dealt for other labels can leave a side without a class."""
    classes = set(labels.unique())
    for side, name in (("val", "validation"), ("test", "test")):
        absent = [classes - set(labels.gather(getattr(split, side)).unique()) for split in splits]
        if any(absent):
            log.warning(
                "In %d of %d split(s), the %s side has no object of %s. Its scores leave that class out.",
                *(sum(map(bool, absent)), len(splits), name, list_names(sorted(set().union(*absent)))),
            )


def _check_sides(split: Split, labels: pl.Series) -> None:
    if unseen := sorted(set(labels.unique()) - set(labels.gather(split.train).unique())):
        raise UserError(
            f"The training side has no object of {list_names(unseen)}. "
            "Add some, or leave the class out with --drop-class NAME."
        )
    for name, places in (("validation", split.val), ("test", split.test)):
        if not len(places):
            raise UserError(f"The {name} side has no objects, apart from copies of others. Label more.")
