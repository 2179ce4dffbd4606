"""What every kind of source must do. A new kind adds its example to `EXAMPLES`."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from samples import picture, write_classes

from embedder.images.render import pixel_hash
from embedder.sources.dataset import open_dataset
from embedder.sources.opening import SOURCES, dataset_path
from embedder.sources.options import source_options
from embedder.sources.pictures import read_pixels
from store.features.shards import STAMP


def stack():
    return np.stack([picture(seed=seed) for seed in range(6)])


def stack_file():
    np.save("stack.npy", stack())
    return "stack.npy"


EXAMPLES = {
    "arrays": stack,
    "public": lambda: "Demo",
    "stacks": stack_file,
    "files": lambda: write_classes(Path("shapes"), 2),
}


@pytest.fixture(params=SOURCES)
def kind(request):
    return request.param


@pytest.fixture
def given(kind):
    return EXAMPLES[kind]()


@pytest.fixture
def dataset(given):
    return open_dataset(given, source_options())


def hashes(reader, source):
    return [pixel_hash(read_pixels(reader, row)) for row in source.locations.head(6).to_dicts()]


def test_no_earlier_kind_takes_its_datasets(kind, given):
    path = dataset_path(given)
    opened = (name for name, one in SOURCES.items() if one.open(path or given, source_options()) is not None)
    assert next(opened) == kind


def test_every_object_has_an_id_of_its_own_and_a_picture(dataset):
    ids = dataset.source.objects["id"].to_list()
    assert all(isinstance(one, str) for one in ids)
    assert len(set(ids)) == len(ids) >= 6
    assert dataset.picture(dataset.source.locations.row(-1, named=True)).image().mode == "RGB"


def test_opening_it_again_by_what_the_store_remembers_gives_the_same_objects_and_stamps(dataset, given):
    source = dataset.source
    again = open_dataset(source.path or given, source_options()).source
    assert again.objects.equals(source.objects)
    stamps = source.reader.stamps(source.objects).select(STAMP)
    assert stamps.equals(again.reader.stamps(again.objects).select(STAMP))
    assert len(stamps.drop_nulls()) == len(source.objects)


def test_its_reader_can_be_sent_to_a_worker_and_shared_by_threads(dataset):
    source = dataset.source
    expected = hashes(source.reader, source)
    assert len(set(expected)) == 6
    sent = pickle.loads(pickle.dumps(source.reader))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(hashes, [sent] * 4, [source] * 4)) == [expected] * 4
