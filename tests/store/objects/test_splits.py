import tempfile

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from store.messages.errors import UserError
from store.objects.sides import FIXED_SPLIT, SIDES
from store.objects.splits import assign_splits


def objects(labels, **columns):
    blank = pl.Series([None] * len(labels), dtype=pl.Float64)
    base = {"id": [f"o{n}" for n in range(len(labels))], "label": labels, "pixel_hash": range(len(labels))}
    return pl.DataFrame({**base, "ra": blank, "dec": blank, **columns})


def sides(split):
    return {int(place): side for side in SIDES for place in getattr(split, side)}


def test_splits_are_stratified_and_differ(tmp_path):
    table = objects(["a"] * 200 + ["b"] * 20)
    first, second = assign_splits(UPath(tmp_path), table, 2)
    assert [np.sum(getattr(first, side) < 200) for side in SIDES] == [140, 30, 30]
    assert [np.sum(getattr(first, side) >= 200) for side in SIDES] == [14, 3, 3]
    assert set(first.test) != set(second.test)


@given(st.lists(st.sampled_from("ab"), max_size=40), st.lists(st.sampled_from("ab"), min_size=1, max_size=40))
def test_new_labels_move_no_old_object(old, new):
    old = [*"aaabbb", *old]
    with tempfile.TemporaryDirectory() as folder:
        [before] = assign_splits(UPath(folder), objects(old), 1)
        [after] = assign_splits(UPath(folder), objects(old + new), 1)
    assert sides(before).items() <= sides(after).items()
    assert len(sides(after)) == len(old + new)


@pytest.mark.parametrize(
    "twins",
    [
        {"pixel_hash": np.arange(80) // 2},
        {"ra": np.arange(80) // 2 + np.arange(80) % 2 * 0.3 / 3600, "dec": np.zeros(80)},
    ],
)
def test_copies_and_objects_at_one_position_share_a_side(tmp_path, twins):
    for split in assign_splits(UPath(tmp_path), objects(["a"] * 40 + ["b"] * 40, **twins), 3):
        assert all(sides(split)[n] == sides(split)[n + 1] for n in range(0, 80, 2))


def test_a_fixed_test_side_is_kept_and_validation_comes_out_of_train(tmp_path):
    table = objects(list("ab" * 30), **{FIXED_SPLIT: ["train"] * 50 + ["test"] * 10})
    [split] = assign_splits(UPath(tmp_path), table, 5)
    assert split.test.tolist() == list(range(50, 60))
    assert 6 <= len(split.val) <= 10


def test_a_class_too_small_to_split_is_named(tmp_path):
    with pytest.raises(UserError, match=r"rare \(2\).*--drop-class"):
        assign_splits(UPath(tmp_path), objects(["a"] * 20 + ["rare"] * 2), 1)


def test_a_test_folder_that_comes_later_is_the_whole_test_side(tmp_path):
    table = objects(list("ab" * 30), **{FIXED_SPLIT: ["train"] * 50 + ["test"] * 10})
    [before] = assign_splits(UPath(tmp_path), table.head(50), 1)
    [after] = assign_splits(UPath(tmp_path), table, 1)
    assert (after.train.tolist(), after.test.tolist()) == (before.train.tolist(), list(range(50, 60)))
