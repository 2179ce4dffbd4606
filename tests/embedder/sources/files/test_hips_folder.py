"""HiPS folders, which reproject writes for these tests."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from astropy.io import fits
from containers import write_hips
from PIL import Image
from samples import flux
from scipy.ndimage import gaussian_filter

import skyembed
from embedder.images.pixels import BadImage
from embedder.sources.dataset import open_dataset
from embedder.sources.options import source_options

CATALOG = pl.DataFrame({"ra": [150.0, 20.0], "dec": [2.0, 2.0]})
IMAGE = gaussian_filter(flux(bands=1)[0], 1.5)


def cutouts(dataset):
    data = open_dataset(dataset, source_options(catalog=CATALOG, cutout="400arcsec"))
    inside, outside = data.source.locations.to_dicts()
    with pytest.raises(BadImage, match="outside the survey"):
        data.picture(outside)
    return data.picture(inside).pixels


def difference(plane):
    """Return the largest difference from the middle of the image that the survey was made of."""
    resized = Image.fromarray(plane.astype(np.float32)).resize((40, 40), Image.Resampling.BICUBIC)
    return np.abs(np.asarray(resized) - IMAGE[4:44, 4:44][::-1]).max()


@pytest.mark.parametrize("frame", ["equatorial", "galactic"])
def test_a_cutout_is_the_image_that_the_survey_was_made_of(frame):
    assert difference(cutouts(write_hips("survey", IMAGE, frame)).data[..., 0]) < 0.06 * IMAGE.max()


def test_several_folders_are_bands_from_blue_to_red():
    pixels = cutouts(f"hips:{write_hips('r', 2 * IMAGE)},{write_hips('g', IMAGE)}")
    assert pixels.bands == ("g", "r")
    assert np.allclose(pixels.data[..., 1], 2 * pixels.data[..., 0])


def test_png_tiles_have_their_top_row_first():
    write_hips("survey", IMAGE)
    for tile in Path("survey").rglob("Npix*.fits"):
        grey = (np.nan_to_num(fits.getdata(tile)[::-1]) * 5).clip(0, 255).astype(np.uint8)
        Image.fromarray(grey).save(tile.with_suffix(".png"))
    properties = Path("survey/properties")
    properties.write_text(properties.read_text().replace("= fits", "= png"))
    assert difference(cutouts("hips:survey").data[..., 0] / 5) < 0.07 * IMAGE.max()


def test_a_folder_that_is_no_survey_is_refused():
    Path("empty").mkdir()
    with pytest.raises(skyembed.UserError, match="properties"):
        cutouts("hips:empty")
