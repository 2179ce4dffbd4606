"""Pixels that hold no data are known as such, however a file marks them."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from samples import flux, galaxy, pixels_of, shown, wcs_header

from embedder.images.blanks import with_zero_fill_as_nan

NOISE = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
Y, X = np.indices((64, 64))


@pytest.mark.parametrize("sky", [0, 100, 1000])
@pytest.mark.parametrize(
    "is_blank", [X < 20, X + Y < 40, abs(X - 40) < 2, X > 2], ids=["side", "corner", "gap", "sliver"]
)
def test_a_fill_of_zeros_is_missing(sky, is_blank):
    band = np.where(is_blank, 0, sky + NOISE + 500 * galaxy()).astype(np.float32)
    np.testing.assert_array_equal(np.isnan(with_zero_fill_as_nan(band)), is_blank)


@pytest.mark.parametrize(
    "band",
    [
        np.random.default_rng(0).poisson(0.05 + 300 * galaxy()),
        np.where(NOISE + 2000 * galaxy() > 3, NOISE + 2000 * galaxy(), 0),
        np.rint(0.4 * NOISE + 500 * galaxy()),
        np.where(np.hypot(X - 32, Y - 32) < 20, galaxy(), 0),
        np.hypot(X - 32, Y - 32) < 10,
    ],
    ids=["photon counts", "clipped map", "rounded noise", "truncated model", "drawn shape"],
)
def test_zeros_that_stand_for_the_sky_stay(band):
    assert not np.isnan(with_zero_fill_as_nan(band.astype(np.float32))).any()


def test_a_mosaic_with_a_zero_border_reads_as_one_with_nan():
    Path("at.csv").write_text("id,ra,dec\na,150,2\n")
    for name, fill in (("zero.fits", 0), ("nan.fits", np.nan)):
        fits.writeto(name, np.where(abs(X - 20) < 3, fill, 100 + NOISE + 500 * galaxy()), wcs_header(64))
        fits.writeto(f"edge_{name}", np.where(X < 24, fill, 100 + NOISE + 500 * galaxy()), wcs_header(64))
    cut = {"catalog": "at.csv", "cutout": 32}
    for start in ("", "edge_"):
        np.testing.assert_array_equal(shown(f"{start}zero.fits", **cut), shown(f"{start}nan.fits", **cut))
    assert pixels_of("edge_zero.fits", **cut).padded


def test_a_masked_array_reads_as_one_with_nan():
    stack = flux()[None]
    is_bad = np.zeros(stack.shape, bool)
    is_bad[..., :10] = True
    masked = np.ma.array(np.where(is_bad, 1e6, stack), mask=is_bad)
    for dataset in (masked, list(masked)):
        np.testing.assert_array_equal(shown(dataset), shown(np.where(is_bad, np.nan, stack)))


@pytest.mark.parametrize("fill", [0, np.nan])
def test_the_tile_with_data_in_every_band_is_chosen(fill):
    Path("at.csv").write_text("id,ra,dec\na,150,2\n")
    for tile, ra in (("A", 150), ("B", 150.002)):
        for band in "gri":
            has_hole = (X > 12) & (tile + band == "Ai")
            fits.writeto(
                f"{tile}_{band}.fits", np.where(has_hole, fill, NOISE + ord(tile)), wcs_header(64, ra)
            )
    pixels = pixels_of("{tile}_{band}.fits", catalog="at.csv", cutout=17)
    assert pixels.data.mean(axis=(0, 1)) == pytest.approx([ord("B")] * 3, abs=0.3)


@pytest.mark.parametrize("noise", [1, 3, 30])
def test_a_zero_border_is_found_in_integers_that_scatter_about_zero(noise):
    counts = np.rint(np.random.default_rng(0).normal(0, noise, (64, 64))).astype(np.int16)
    counts[:, :20] = 0
    fits.writeto("a.fits", counts)
    is_missing = np.isnan(pixels_of("a.fits").data[..., 0])
    assert is_missing[:, :20].all()
    assert is_missing[:, 20:].mean() < 0.002
