"""Zarr and `.npz` stacks."""

from pathlib import Path

import numpy as np
import pytest
import zarr
from samples import picture

import skyembed

IMAGES = np.array([picture(seed=seed) for seed in range(5)])
COLUMNS = {"name": np.array(list("abcde")), "label": np.arange(5) % 2}


def as_zarr(zarr_format):
    group = zarr.open_group("stack.zarr", mode="w", zarr_format=zarr_format)
    group.create_array("images", data=IMAGES, chunks=(2, 40, 40, 3))
    group.create_array("label", data=COLUMNS["label"])
    group.create_array("name", shape=(5,), dtype=str)[:] = COLUMNS["name"]
    return "stack.zarr"


def as_npz(save):
    save("stack.npz", images=IMAGES, pickled=np.array([{}] * 5), **COLUMNS)
    return "stack.npz"


@pytest.mark.parametrize(
    ("write", "how"), [(as_zarr, 2), (as_zarr, 3), (as_npz, np.savez), (as_npz, np.savez_compressed)]
)
def test_a_stack_gives_the_vectors_of_its_array_with_the_columns_beside_it(embed, write, how):
    store = skyembed.open(embed(write(how)))
    assert store.objects().select("id", "label").rows() == list(zip("abcde", "01010", strict=True))
    assert np.array_equal(store.embeddings()[1], skyembed.open(embed(IMAGES)).embeddings()[1])


def test_a_changed_chunk_of_a_zarr_array_is_noticed_and_the_array_can_move(embed):
    array = zarr.create_array("stack.zarr", data=IMAGES, chunks=(1, 40, 40, 3))
    assert embed("stack.zarr").store == "stack.store"
    array[3] = picture("ring")
    assert embed().embedded == 1
    skyembed.open("stack.store").relocate(Path("stack.zarr").rename("moved.zarr"))
    assert embed().reused == 5
