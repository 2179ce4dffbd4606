"""What every kind of source must do. A new kind adds its example to `EXAMPLES`."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from containers import multimodal_rows, png, write_hdf5, write_hips, write_hugging_face, write_tar
from mock_services import targets
from ray import cloudpickle
from samples import flux, picture, write_classes

import skyembed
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


def function():
    return skyembed.register_source("own", lambda ra, dec, arcsec: flux(int(ra)))


def multimodal():
    write_hdf5("survey/healpix=1/001.hdf5", multimodal_rows(range(6)))
    return "survey"


EXAMPLES = {
    "arrays": stack,
    "public": lambda: "Demo",
    "legacy": lambda: "legacy:ls-dr10",
    "ps1": lambda: "PS1",
    "hips folder": lambda: f"hips:{write_hips('hips')}",
    "hips": lambda: "hips:CDS/P/X/g",
    "sia": lambda: "sia:https://archive.invalid/sia",
    "python": function,
    "files": lambda: write_classes(Path("shapes"), 2),
    "multimodal": multimodal,
    "stacks": stack_file,
    "parquet": lambda: write_hugging_face("train.parquet", range(6)),
    "archives": lambda: write_tar("a.tar", {f"{number}.png": png(number) for number in range(6)}),
}


@pytest.fixture(params=SOURCES)
def kind(request):
    return request.param


@pytest.fixture
def given(kind):
    return EXAMPLES[kind]()


@pytest.fixture
def options(kind, request):
    if kind == "hips folder":
        return source_options(
            catalog=targets(6).with_columns(ra=150.0, dec=2 + pl.col("dec") / 99), cutout=16
        )
    if SOURCES[kind].covers_the_sky:
        mirror = request.getfixturevalue("sky").url
        bands = "r" if kind == "sia" else None
        return source_options(catalog=targets(6), cutout="8arcsec", service_url=mirror, bands=bands)
    return source_options()


@pytest.fixture
def dataset(given, options):
    return open_dataset(given, options)


def hashes(reader, source):
    return [pixel_hash(read_pixels(reader, row)) for row in source.locations.head(6).to_dicts()]


def test_no_earlier_kind_takes_its_datasets(kind, given, options):
    path = dataset_path(given)
    opened = (name for name, one in SOURCES.items() if one.open(path or given, options) is not None)
    assert next(opened) == kind


def test_every_object_has_an_id_of_its_own_and_a_picture(dataset):
    ids = dataset.source.objects["id"].to_list()
    assert all(isinstance(one, str) for one in ids)
    assert len(set(ids)) == len(ids) >= 6
    assert dataset.picture(dataset.source.locations.row(-1, named=True)).image().mode == "RGB"


def test_opening_it_again_by_what_the_store_remembers_gives_the_same_objects_and_stamps(
    dataset, given, options
):
    source = dataset.source
    again = open_dataset(source.path or given, options).source
    assert again.objects.equals(source.objects)
    stamps = source.reader.stamps(source.objects).select(STAMP)
    assert stamps.equals(again.reader.stamps(again.objects).select(STAMP))
    assert len(stamps.drop_nulls()) == len(source.objects)


def test_its_reader_can_be_sent_to_a_worker_and_shared_by_threads(dataset):
    source = dataset.source
    expected = hashes(source.reader, source)
    assert len(set(expected)) == 6
    sent = pickle.loads(cloudpickle.dumps(source.reader))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(hashes, [sent] * 4, [source] * 4)) == [expected] * 4
