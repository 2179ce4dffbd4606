"""A picture looks the same whatever its depth, orientation or container."""

import logging
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import ExifTags, Image, ImageOps
from samples import flux, picture, pixels_of, save, shown

import skyembed

UPRIGHT = np.roll(picture("blob"), (7, 3), (0, 1))


def test_colour_of_any_depth_looks_like_eight_bits():
    deep = UPRIGHT.astype(np.uint16) * 257
    Path("deep.png").write_bytes(imagecodecs.png_encode(deep))
    tifffile.imwrite("deep.tif", deep, photometric="rgb")
    tifffile.imwrite("planar.tif", np.moveaxis(deep, 2, 0), photometric="rgb", planarconfig="separate")
    tifffile.imwrite("float.tif", UPRIGHT.astype(np.float32) / 255, photometric="rgb")
    for name in ("deep.png", "deep.tif", "planar.tif", "float.tif"):
        np.testing.assert_array_equal(shown(name), UPRIGHT)


def test_deep_tiffs_that_count_ink_are_not_negatives():
    ink = 65535 - UPRIGHT.astype(np.uint16) * 257
    tifffile.imwrite("cmyk.tif", np.dstack([ink, 0 * ink[..., 0]]), photometric="separated")
    tifffile.imwrite("white.tif", ink[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(shown("cmyk.tif"), UPRIGHT)
    np.testing.assert_array_equal(shown("white.tif")[..., 0], UPRIGHT[..., 0])


def test_raw_counts_in_colour_are_stretched_like_those_in_grey():
    counts = (100 + 10 * flux()[0]).astype(np.uint16)
    Path("rgb.png").write_bytes(imagecodecs.png_encode(np.dstack([counts] * 3)))
    np.testing.assert_allclose(shown("rgb.png").astype(int), shown(save("grey.png", counts)), atol=2)


def test_one_rule_holds_for_all_the_deep_pictures_of_a_dataset():
    shape = flux()[0].clip(0) / flux()[0].max()
    for peak in (7000, 8000, 9000, 12000):
        save(f"d/{peak}.png", (peak * shape).astype(np.uint16))
    assert len({pixels_of("d", row).kind for row in range(4)}) == 1


def test_the_pages_of_a_tiff_are_bands():
    tifffile.imwrite("a.tif", flux(bands=5)[:, ::-1], photometric="minisblack")
    fits.writeto("a.fits", flux(bands=5))
    np.testing.assert_array_equal(shown("a.tif"), shown("a.fits"))
    np.testing.assert_array_equal(shown("a.tif", bands="5,1"), shown("a.fits", bands="5,1"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_in_files_and_in_memory(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    oblong = np.pad(UPRIGHT, ((0, 0), (6, 6), (0, 0)))
    with Image.open(save("a.png", oblong, exif=exif)) as image:
        expected = shown(save("upright.png", np.asarray(ImageOps.exif_transpose(image))))
    save("raw.tif", oblong, exif=exif)
    save("lzw.tif", oblong, exif=exif, compression="tiff_lzw")
    tag = (ExifTags.Base.Orientation, "H", 1, orientation)
    tifffile.imwrite("deep.tif", oblong.astype(np.uint16) * 257, photometric="rgb", extratags=[tag])
    for name in ("a.png", "raw.tif", "lzw.tif", "deep.tif"):
        np.testing.assert_array_equal(shown(name), expected)
        with Image.open(name) as image:
            np.testing.assert_array_equal(shown([image]), expected)


def test_a_mixed_folder_is_described_by_its_majority(embed, caplog):
    save("d/a.png")
    for number in range(5):
        fits.writeto(f"d/b{number}.fits", flux(number), fits.Header({"BANDS": "gri"}))
    with caplog.at_level(logging.INFO, "skyembed"):
        [features] = skyembed.open(embed("d")).info()["features"].values()
    assert features["recipe"]["rendering"]["pixels"] == "flux"
    assert "finished pictures (1, such as a)" in caplog.text
