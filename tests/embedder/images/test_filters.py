"""Bands come out from blue to red, wherever their names are written."""

import numpy as np
import pytest
from astropy.io import fits
from samples import flux, pixels_of, wcs_header

from embedder.images.filters import BandOrder, filter_in, order_bands

CUBE = flux()


@pytest.mark.parametrize(
    "blue_to_red",
    [
        "F115W F277W F444W",
        "f090w f150w2 f200w f1000w f2100w",
        "F435W F814W F850LP F105W F160W",
        "F606W F814W F125W F200W F770W",
        "F275W F336W F438W",
        "FUV NUV u g r i z Y J H Ks W1 W2",
        "VIS Y J H",
        "H-beta O-III H-alpha i",
        "U B V R I",
        "HSC-G HSC-R NB816 HSC-Z",
        "F062 F129 F184",
        "2keV 3.6um 1.4GHz 144MHz",
        "science template difference",
    ],
)
def test_known_filters_are_ordered_without_doubt(blue_to_red):
    names = blue_to_red.split()
    shuffled = [str(name) for name in np.random.default_rng(0).permutation(names)]
    order = order_bands(shuffled)
    assert [shuffled[index] for index in order.indices] == names
    assert order.doubt is None


@pytest.mark.parametrize("line", ["H I", "H II", "C I", "Ca K", "H-gamma"])
def test_a_spectral_line_is_not_taken_for_a_broad_band(line):
    assert order_bands([line, "r"]) is None


def test_a_filter_of_both_space_telescopes_is_settled_by_the_header_or_doubted():
    names = ["F410M", "r"]
    assert order_bands(names, ["HST", None]) == BandOrder([0, 1], [pytest.approx(0.41), 0.62])
    assert order_bands(names, ["JWST", None]) == BandOrder([1, 0], [pytest.approx(4.1), 0.62])
    assert "Hubble's filter or Webb's" in order_bands(names).doubt


def test_a_name_that_hsc_and_irac_share_is_doubted():
    assert "IRAC's second channel" in order_bands(["J", "I2"]).doubt
    assert order_bands(["G", "I2", "Z"]).doubt is None


def test_band_files_are_ordered_by_wavelength_and_not_by_name():
    for band, plane in zip(["F814W", "F115W", "F444W"], CUBE, strict=True):
        fits.writeto(f"a_{band}.fits", plane, wcs_header())
    pixels = pixels_of("{id}_{band}.fits")
    assert pixels.bands == ("F814W", "F115W", "F444W")
    assert pixels.wavelengths == pytest.approx((0.814, 1.15, 4.44))
    np.testing.assert_array_equal(pixels.data, np.dstack(CUBE)[::-1])


@pytest.mark.parametrize(
    ("cards", "bands"),
    [
        (
            [
                {"FILTER": "F444W", "PUPIL": "F405N"},
                {"FILTER": "F430M", "PUPIL": "CLEAR"},
                {"FILTER": "F480M"},
            ],
            ("F405N", "F430M", "F480M"),
        ),
        (
            [{"FILTER1": "CLEAR1L", "FILTER2": "F435W"}, {"FILTER1": "F606W", "FILTER2": "CLEAR2L"}],
            ("F435W", "F606W"),
        ),
        ([{"FILTER": "CLEAR", "PUPIL": "F115W"}, {"FILTER": "F277W", "PUPIL": "CLEARP"}], ("F115W", "F277W")),
        ([{"EXTNAME": "SCI_G"}, {"EXTNAME": "SCI_Z"}], ("G", "Z")),
    ],
)
def test_any_filter_wheel_or_the_extension_names_the_band(cards, bands):
    units = [fits.ImageHDU(plane, wcs_header(**own)) for plane, own in zip(CUBE, cards, strict=False)]
    fits.HDUList([fits.PrimaryHDU(), *units[::-1]]).writeto("a.fits")
    assert pixels_of("a.fits").bands == bands


def test_a_guessed_order_is_warned_of_unless_the_user_gives_it(embed, caplog):
    fits.writeto("a.fits", CUBE)
    embed("a.fits", bands="g,r,i", store="named.store")
    assert "Nothing names the bands" not in caplog.text
    embed("a.fits")
    assert caplog.text.count("Nothing names the bands") == 1


@pytest.mark.parametrize(
    ("text", "band"), [("SDSS-III r", "r"), ("POSS-II R", "R"), ("H II", None), ("Ca II K", None)]
)
def test_a_numeral_belongs_to_a_survey_or_to_an_element(text, band):
    assert filter_in(text) == band
