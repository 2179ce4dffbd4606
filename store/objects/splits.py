"""Stratified splits into training, validation and test sets, which are called a split's sides.

An object is assigned to a side once, and its side is saved by id. Copies of one object share a side, to
prevent leakage. In arrays, a side is its index in `SIDES`.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from upath import UPath

from store.disk.files import append_part, locked
from store.messages.errors import UserError, check_range, list_names
from store.messages.log import log
from store.objects.groups import COPY, same_object_groups
from store.objects.labels import formerly_picked_ids
from store.objects.sides import FIXED_SPLIT, SIDES, read_side_entries, splits_folder

__all__ = [
    "MAX_SPLITS",
    "PICKED",
    "STRATUM",
    "Split",
    "assign_splits",
    "deal_folds",
    "pool_splits",
]

PICKED = "_picked"
"""An optional column, which is true for the objects that a model picked for labelling."""

STRATUM = "_stratum"
"""An optional column to stratify by, in place of the label."""

MAX_SPLITS = 100

_TRAIN, _VAL, _TEST = range(len(SIDES))
_UNASSIGNED = -1
_PROPORTIONS = (0.70, 0.15, 0.15)
_FIRST_SEED = 42


@dataclass(frozen=True)
class Split:
    """One split of a table of labelled objects.

    Attributes
    ----------
    train, val, test : numpy.ndarray
        The indices, in that table, of the objects on each side.
    """

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @classmethod
    def all_training(cls, train: np.ndarray) -> "Split":
        """Return a split that holds nothing out."""
        return cls(train, train[:0], train[:0])


def assign_splits(
    root: UPath, labelled: pl.DataFrame, count: int, group_column: str | None = None
) -> list[Split]:
    """Return a store's first `count` splits of some objects, assigning and saving any sides that they lack.

    `labelled` has `id`, `label`, `ra`, `dec` and `pixel_hash`. If it has a `FIXED_SPLIT`, that is the only
    split. Splits by a `group_column`, whose values must be in `GROUP`, are saved apart from the usual ones.
    Near copies, which have the same `COPY`, are assigned to one side, but stay where they are if they were
    parted before. An object that is `PICKED` goes to the training side, even if it had another while it was
    unlabelled. Only the dataset's own split takes precedence over that. If the label for which it was picked
    is taken back, its side is drawn again.
    """
    check_range("--splits", count, 1, MAX_SPLITS)
    groups = same_object_groups(labelled, near_copies=False)
    _check_class_sizes(labelled["label"], groups, group_column)
    groups_to_assign = _with_near_copies(labelled, groups)
    strata = labelled.get_column(STRATUM, default=labelled["label"]).rank("dense").to_numpy() - 1

    fixed = _side_codes(labelled.get_column(FIXED_SPLIT, default=pl.Series([None] * len(labelled))))
    # New objects may go to train, and to any held-out side that the dataset does not supply itself.
    lacking_sides = [side for side in (_VAL, _TEST) if side not in fixed]
    open_sides = [_TRAIN, *lacking_sides]
    if (fixed != _UNASSIGNED).any():
        count = 1
        taken = "".join(f", with {SIDES[side]} taken out of train" for side in lacking_sides)
        log.info("Using the dataset's own split%s.", taken)
    if lacking_sides:  # They are taken out of the dataset's training objects.
        fixed[fixed == _TRAIN] = _UNASSIGNED

    is_picked = np.isin(fixed, (_UNASSIGNED, _TRAIN))
    is_picked &= labelled[PICKED].to_numpy() if PICKED in labelled else False
    fixed[is_picked] = _TRAIN

    folder = splits_folder(root, group_column)
    with locked(root, "tables"):
        saved = read_side_entries(folder)
        formerly_picked = formerly_picked_ids(root).implode()
        is_redrawn = labelled["id"].is_in(formerly_picked).to_numpy()
        saved = saved.remove(pl.col("id").is_in(formerly_picked), side="train", unpicked=False)
        sides_by_split = []
        new_entries = []
        for number in range(count):
            saved_codes = _saved_codes(saved, number, labelled)
            is_moved = is_picked & (saved_codes > _TRAIN)
            is_new = (saved_codes == _UNASSIGNED) | is_moved
            sides = np.where(is_new, fixed, saved_codes)
            sides = _assign_remaining(sides, strata, groups_to_assign, open_sides, _FIRST_SEED + number)
            assigned = _entries(labelled, number, sides)
            new_entries.append(
                assigned.with_columns(replaces=is_moved | is_redrawn, unpicked=~is_picked).filter(is_new)
            )
            # An object that was assigned to a side before the dataset supplied that side is left out of it.
            belongs = np.isin(sides, open_sides) | (sides == fixed)
            sides_by_split.append(np.where(belongs, sides, _UNASSIGNED))
        splits = [_without_leakage(sides, groups, number) for number, sides in enumerate(sides_by_split)]
        for split in splits:
            _check_sides(split, labelled["label"])
        entries = pl.concat(new_entries)
        if len(entries):
            append_part(folder, entries)
    _warn_of_absent_classes(splits, labelled["label"])
    return splits


def pool_splits(splits_by_store: list[list[Split]], tables: list[pl.DataFrame]) -> list[Split]:
    """Join the splits of several stores into splits of their `tables`, laid end to end.

    A store that has only a fixed split contributes that to every one.
    """
    if len(tables) == 1:
        return splits_by_store[0]
    groups = same_object_groups(pl.concat(tables, how="diagonal_relaxed"), near_copies=False)
    offsets = np.cumsum([0, *map(len, tables)])
    pooled_splits = []
    for number in range(max(map(len, splits_by_store))):
        sides = np.full(len(groups), _UNASSIGNED)
        for offset, splits in zip(offsets, splits_by_store, strict=False):
            split = splits[number % len(splits)]
            sides[offset + split.train] = _TRAIN
            sides[offset + split.val] = _VAL
            sides[offset + split.test] = _TEST
        pooled = _without_leakage(sides, groups, number)
        if not len(pooled.val) or not len(pooled.test):
            raise UserError(
                "The stores hold the same objects, which leaves none to test on. Pool different ones."
            )
        pooled_splits.append(pooled)
    return pooled_splits


def deal_folds(labelled: pl.DataFrame, count: int) -> list[np.ndarray]:
    """Return the indices of up to `count` stratified folds, which keep together whatever a split does.

    `labelled` is as for `assign_splits`. The folds depend on the objects' ids, and not on their order.
    """
    groups = _with_near_copies(labelled, same_object_groups(labelled, near_copies=False))
    by_group = (
        labelled.select("id", "label", group=groups)
        .sort("id", maintain_order=True)
        .group_by("group", maintain_order=True)
        .agg(pl.col("label").first(), size=pl.len())
    )
    shuffled = by_group[np.random.default_rng(_FIRST_SEED).permutation(len(by_group))]
    fold_of_group = np.zeros(len(by_group), int)
    sizes = [0] * count
    sizes_by_class: dict[str, list[int]] = {}
    for group, label, size in shuffled.sort("size", descending=True, maintain_order=True).iter_rows():
        in_class = sizes_by_class.setdefault(label, [0] * count)
        _, _, fold = min(zip(in_class, sizes, range(count), strict=True))
        fold_of_group[group] = fold
        in_class[fold] += size
        sizes[fold] += size
    return [np.flatnonzero(fold_of_group[groups] == fold) for fold in range(count) if sizes[fold]]


def _saved_codes(saved: pl.DataFrame, number: int, labelled: pl.DataFrame) -> np.ndarray:
    """Return each object's saved side in the split `number`, or `_UNASSIGNED`."""
    entries = saved.filter(pl.col("split") == number)
    return _side_codes(labelled.join(entries, on="id", how="left", maintain_order="left")["side"])


def _entries(labelled: pl.DataFrame, number: int, sides: np.ndarray) -> pl.DataFrame:
    """Return the objects' sides in the split `number`, as they are saved."""
    return labelled.select("id", split=pl.lit(number, pl.Int32), side=pl.Series(SIDES).gather(sides))


def _side_codes(names: pl.Series) -> np.ndarray:
    """Return the index in `SIDES` of each side's name, or `_UNASSIGNED` for a null."""
    codes = names.cast(pl.String).replace_strict(
        SIDES, [_TRAIN, _VAL, _TEST], default=_UNASSIGNED, return_dtype=pl.Int64
    )
    return codes.to_numpy(writable=True)


def _with_near_copies(labelled: pl.DataFrame, groups: np.ndarray) -> np.ndarray:
    """Return the groups with those of near copies joined, unless a class would then be too small to split."""
    if COPY not in labelled or labelled[COPY].is_unique().all():
        return groups
    joined = same_object_groups(labelled)
    if too_small := _classes_too_small(labelled["label"], joined):
        log.warning(
            "The objects of %s are near copies of fewer than %d originals, so splits must part them.",
            list_names(name for name, _ in too_small),
            len(SIDES),
        )
        is_too_small = labelled["label"].is_in([name for name, _ in too_small])
        return same_object_groups(labelled.with_columns(pl.when(~is_too_small).then(COPY)))
    return joined


def _classes_too_small(labels: pl.Series, groups: np.ndarray) -> list[tuple[str, int]]:
    """Return each class that has too few groups to put one on each side, with its number of groups."""
    sizes = pl.DataFrame({"label": labels, "group": groups}).group_by("label").agg(pl.n_unique("group"))
    return sorted(sizes.filter(pl.col("group") < len(SIDES)).rows())


def _check_class_sizes(labels: pl.Series, groups: np.ndarray, group_column: str | None) -> None:
    """Refuse a class that has too few groups to put one on each side."""
    if too_small := _classes_too_small(labels, groups):
        what = f"groups of {group_column}" if group_column else "distinct objects"
        classes = list_names(f"{name} ({size})" for name, size in too_small)
        fix = "give --group-column a finer column" if group_column else "label more"
        raise UserError(
            f"Too few {what} to split into train, validation and test in {classes}. "
            f"A class needs at least {len(SIDES)}: {fix}, or leave it out with --drop-class NAME."
        )


def _assign_remaining(
    sides: np.ndarray, strata: np.ndarray, groups: np.ndarray, open_sides: list[int], seed: int
) -> np.ndarray:
    """Return `sides` with every unassigned object assigned.

    An object whose group already has a side joins it. The other groups are taken in random order, and each
    goes to the open side that is furthest short of its proportion of the group's stratum.
    """
    group_side = _earliest_side(sides, groups)
    sides = np.where(sides == _UNASSIGNED, group_side[groups], sides)
    is_assigned = sides != _UNASSIGNED
    initial_counts = np.zeros((strata.max() + 1, len(SIDES)), int)
    np.add.at(initial_counts, (strata[is_assigned], sides[is_assigned]), 1)

    # The loop works on lists, which are quicker than arrays to index one item at a time.
    counts_by_stratum = initial_counts.tolist()
    _, first_members = np.unique(groups, return_index=True)
    group_stratum = strata[first_members].tolist()
    group_size = np.bincount(groups).tolist()
    unassigned_groups = np.flatnonzero(group_side == _UNASSIGNED)
    for group in np.random.default_rng(seed).permutation(unassigned_groups).tolist():
        counts = counts_by_stratum[group_stratum[group]]
        # Empty sides are served first. After that, this is Sainte-Laguë's rule for proportional shares.
        priorities = [
            (counts[side] > 0, (counts[side] + 0.5) / _PROPORTIONS[side], side) for side in open_sides
        ]
        _, _, chosen = min(priorities)
        counts[chosen] += group_size[group]
        group_side[group] = chosen
    return np.where(sides == _UNASSIGNED, group_side[groups], sides)


def _earliest_side(sides: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each group, the first of `SIDES` that any of its objects is on, or `_UNASSIGNED`."""
    is_assigned = sides != _UNASSIGNED
    earliest = np.full(groups.max() + 1, len(SIDES))
    np.minimum.at(earliest, groups[is_assigned], sides[is_assigned])
    return np.where(earliest == len(SIDES), _UNASSIGNED, earliest)


def _without_leakage(sides: np.ndarray, groups: np.ndarray, number: int) -> Split:
    """Return the split `number`, leaving out objects that have a copy on an earlier side.

    A dataset's own split, or a file that has changed, can put copies of one object on two sides.
    """
    leaks = (sides != _earliest_side(sides, groups)[groups]) & (sides != _UNASSIGNED)
    if leaks.any():
        log.warning(
            "Split %d: left out %d held-out objects that are copies of others on an earlier side.",
            number + 1,
            leaks.sum(),
        )
    return Split(
        train=np.flatnonzero(~leaks & (sides == _TRAIN)),
        val=np.flatnonzero(~leaks & (sides == _VAL)),
        test=np.flatnonzero(~leaks & (sides == _TEST)),
    )


def _warn_of_absent_classes(splits: list[Split], labels: pl.Series) -> None:
    """Warn if a held-out side lacks a class.

    That can come from groups, from a dataset's own split, or from sides assigned under other labels.
    """
    classes = set(labels.unique())
    for side, name in (("val", "validation"), ("test", "test")):
        absent_by_split = [classes - set(labels.gather(getattr(split, side)).unique()) for split in splits]
        affected = [absent for absent in absent_by_split if absent]
        if affected:
            log.warning(
                "In %d of %d split(s), the %s side has no object of %s. Its scores leave that class out.",
                len(affected),
                len(splits),
                name,
                list_names(sorted(set().union(*affected))),
            )


def _check_sides(split: Split, labels: pl.Series) -> None:
    """Refuse a split whose training side lacks a class, or that has an empty held-out side."""
    unseen = sorted(set(labels.unique()) - set(labels.gather(split.train).unique()))
    if unseen:
        raise UserError(
            f"The training side has no object of {list_names(unseen)}. "
            "Add some, or leave the class out with --drop-class NAME."
        )
    for name, indices in (("validation", split.val), ("test", split.test)):
        if not len(indices):
            raise UserError(f"The {name} side has no objects, apart from copies of others. Label more.")
