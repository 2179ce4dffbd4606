"""However a header states its units, the same source has the same flux."""

import math

import numpy as np
import pytest
from astropy.io import fits
from samples import galaxy, pixels_of, wcs_header

JANSKY = 1e-4
AB_ZERO = 3630.78
PIXEL_AREA = 0.25  # In square arcseconds.
STERADIAN = (180 / math.pi * 3600) ** 2
# An erg / s / cm² / Å at 6,000 Å.
FLAM = 6000**2 / 2.998e18 * 1e23

# Each has a header's cards, and the janskys that a value of 1 then stands for.
CALIBRATIONS = [
    ({"BUNIT": "Jy"}, 1),
    ({"BUNIT": "JY/PIXEL"}, 1),
    ({"BUNIT": "uJy"}, 1e-6),
    ({"BUNIT": "10.0*nanoJansky"}, 1e-8),
    ({"BUNIT": "nanomaggy"}, AB_ZERO * 1e-9),
    ({"BUNIT": "NANOMAGGIES/arcsec^2"}, AB_ZERO * 1e-9 * PIXEL_AREA),
    ({"BUNIT": "maggies"}, AB_ZERO),
    ({"SURVEY": "DECaLS"}, AB_ZERO * 1e-9),
    ({"BUNIT": "MJy/sr"}, 1e6 * PIXEL_AREA / STERADIAN),
    ({"BUNIT": "mJy/arcsec2"}, 1e-3 * PIXEL_AREA),
    ({"BUNIT": "JY/BEAM", "BMAJ": 3 / 3600, "BMIN": 2 / 3600}, PIXEL_AREA / (6 * math.pi / 4 / math.log(2))),
    ({"BUNIT": "1e-17 erg/s/cm2/Angstrom", "PHOTPLAM": 6000}, 1e-17 * FLAM),
    ({"BUNIT": "ELECTRONS/S", "PHOTFLAM": 1e-19, "PHOTPLAM": 6000, "EXPTIME": 500}, 1e-19 * FLAM),
    ({"BUNIT": "ELECTRONS", "PHOTFLAM": 1e-19, "PHOTPLAM": 6000, "EXPTIME": 500}, 1e-19 * FLAM / 500),
    ({"BUNIT": "ELECTRONS/S", "PHOTFNU": 1e-7}, 1e-7),
    ({"MAGZERO": 30, "EXPTIME": 900}, AB_ZERO * 1e-12),
    ({"HIERARCH ZEROPOINT": 25}, AB_ZERO * 1e-10),
    ({"ZP_AB": 25}, AB_ZERO * 1e-10),
    ({"BUNIT": "MJY/PIXEL"}, 1e-3),
    ({"BUNIT": "MJY/SR"}, 1e6 * PIXEL_AREA / STERADIAN),
    ({"BUNIT": "Jy pixel^-1"}, 1),
    ({"BUNIT": "Jy.pix**-1"}, 1),
    ({"FLUXMAG0": 1e11}, AB_ZERO * 1e-11),
    ({"HIERARCH FPA.ZP": 25, "EXPTIME": 800}, AB_ZERO * 1e-10 / 800),
]


@pytest.mark.parametrize(("cards", "unit"), CALIBRATIONS)
def test_a_band_in_any_unit_joins_one_in_janskys(cards, unit):
    light = JANSKY * galaxy(48)
    fits.writeto("a_g.fits", light / unit, wcs_header(**cards))
    fits.writeto("a_r.fits", light, wcs_header(BUNIT="Jy"))
    pixels = pixels_of("{id}_{band}.fits")
    assert pixels.data.sum(axis=(0, 1)) * pixels.jansky == pytest.approx([JANSKY, JANSKY], rel=1e-3)
    assert pixels.doubts == ()


@pytest.mark.parametrize("unit", ["MJy/sr", "Jy"])
def test_bands_on_pixels_of_two_sizes_keep_their_fluxes(unit):
    for band, side, scale in (("F150W", 96, 0.03), ("F444W", 48, 0.06)):
        one = 1e6 * scale**2 / STERADIAN if unit == "MJy/sr" else 1
        light = JANSKY * galaxy(side, side / 12, sersic=0.5)
        fits.writeto(f"a_{band}.fits", light / one, wcs_header(side, scale=scale, BUNIT=unit))
    pixels = pixels_of("{id}_{band}.fits")
    assert (len(pixels.data), pixels.pixel_scale) == (96, pytest.approx(0.03))
    assert np.nansum(pixels.data, axis=(0, 1)) * pixels.jansky == pytest.approx([JANSKY, JANSKY], rel=0.01)


@pytest.mark.parametrize(
    ("band", "keyword", "offset"),
    [("W1", "MAGZP", 2.699), ("Y", "MAGZPT", 0.6), ("y", "MAGZP", 0), ("HSC-Y", "MAGZP", 0)],
)
def test_only_a_vega_zero_point_is_converted_to_ab(band, keyword, offset):
    fits.writeto("a.fits", galaxy(48), wcs_header(BAND=band, EXPTIME=1, **{keyword: 22.5}))
    assert pixels_of("a.fits").jansky == pytest.approx(AB_ZERO * 10 ** (-0.4 * (22.5 + offset)), rel=1e-3)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"BUNIT": "Jy"}, {}),
        ({"BUNIT": "Jy/beam"}, {"BUNIT": "Jy"}),
        ({"BUNIT": "ADU"}, {"BUNIT": "ADU"}),
        ({"BUNIT": "Jy/beam"}, {"BUNIT": "Jy/beam"}),
        ({"EXPTIME": 100}, {"EXPTIME": 900}),
    ],
)
def test_bands_without_a_common_scale_are_warned_of(embed, caplog, first, second):
    fits.writeto("a_g.fits", galaxy(48), wcs_header(**first))
    fits.writeto("a_r.fits", galaxy(48), wcs_header(**second))
    assert embed("{id}_{band}.fits").embedded == 1
    assert "could not be put on one scale" in caplog.text
    assert pixels_of("{id}_{band}.fits").jansky is None
