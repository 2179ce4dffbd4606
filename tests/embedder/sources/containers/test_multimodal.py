"""The Multimodal Universe, as HDF5 and as Parquet."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from containers import multimodal_rows, write_hdf5
from samples import flux, picture

from embedder.sources.dataset import open_dataset
from embedder.sources.options import source_options


def last_pixels(dataset, **options):
    data = open_dataset(dataset, source_options(**options))
    return data.source.objects, data.picture(data.source.locations.row(-1, named=True)).pixels


def as_hdf5():
    write_hdf5("survey/healpix=2/001-of-001.hdf5", multimodal_rows([0, 1]))
    write_hdf5("survey/healpix=10/001-of-001.hdf5", multimodal_rows([2]))
    write_hdf5("survey/healpix=3/001-of-001.hdf5", multimodal_rows([3]))
    return "survey"


def as_parquet(by_band=False):
    rows = multimodal_rows(range(4))
    images = []
    for row in range(4):
        image = {
            name: rows[f"image_{key}"][row].tolist()
            for name, key in (("flux", "array"), ("ivar", "ivar"), ("scale", "scale"))
        }
        image |= {
            "band": rows["image_band"][row].astype(str).tolist(),
            "mask": [rows["image_mask"][row].tolist()] * 4,
        }
        images.append([{key: image[key][band] for key in image} for band in range(4)] if by_band else image)
    columns = {"object_id": rows["object_id"].astype(str), "ra": rows["ra"], "dec": rows["dec"]}
    pq.write_table(pa.table({"image": images, **columns}), "survey.parquet", row_group_size=3)
    return "survey.parquet"


@pytest.mark.parametrize("write", [as_hdf5, as_parquet, lambda: as_parquet(by_band=True)])
def test_bands_are_named_and_ordered_and_masked_pixels_are_missing(write):
    objects, pixels = last_pixels(write())
    assert objects.select("id", "ra").row(-1) == ("0001m002-3", 3)
    expected = flux(3, bands=4).transpose(1, 2, 0)
    expected[:5, :5] = np.nan
    np.testing.assert_array_equal(pixels.data, expected[::-1])
    assert (pixels.bands, pixels.field_of_view) == (("g", "r", "i", "z"), 12)
    _, chosen = last_pixels(write(), bands="g,DES-Z", cutout="6arcsec")
    np.testing.assert_array_equal(chosen.data, expected[12:36, 12:36, [0, 3]][::-1])


def test_a_store_of_it_is_measured_in_microjansky(embed, caplog):
    caplog.set_level("INFO")
    assert embed(as_hdf5(), measure=True, all_bands=True).embedded == 4
    assert "fluxes in µJy and sizes in arcsec" in caplog.text


def test_triplets_and_galaxy10_are_known():
    triplets = np.array([flux(seed).transpose(1, 2, 0) for seed in range(2)])
    _, pixels = last_pixels(write_hdf5("bts.hdf5", {"object_id": [7, 8], "image_triplet": triplets}))
    assert pixels.bands == ("science", "reference", "difference")
    assert np.array_equal(pixels.data, triplets[1, ::-1])
    write_hdf5(
        "gz10/healpix=1/1.h5",
        {"object_id": [7, 8], "images": [picture()] * 2, "ans": [1, 5], "redshift": [0.1, 0.2]},
    )
    assert last_pixels("gz10")[0].select("id", "label").rows() == [("7", "merging"), ("8", "barred_spiral")]
