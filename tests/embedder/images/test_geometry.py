"""A cutout shows the square of sky that was asked for, whatever the grid of its file."""

from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from samples import pixels_of, wcs_header

from embedder.images.fits.sky import quiet_astropy, read_wcs

CENTRE = SkyCoord(150, 2, unit="deg")
NORTH_OF_CENTRE = SkyCoord(150, 2 + 6 / 3600, unit="deg")


def write_sky(name, header, shape=(120, 120), source=CENTRE):
    """Write an image of a round source whose σ is 1.5 arcseconds."""
    y, x = np.indices(shape)
    distance = WCS(header).pixel_to_world(x, y).separation(source).arcsec
    fits.writeto(name, np.exp(-0.5 * (distance / 1.5) ** 2).astype(np.float32), header)
    Path("at.csv").write_text("id,ra,dec\na,150,2\n")
    return name


def moments(pixels, band=0):
    """Return the light's offsets right of and above the middle, and its σ along each, in arcseconds."""
    light = np.nan_to_num(pixels.data[..., band])
    down, right = (np.indices(light.shape) - (len(light) - 1) / 2) * pixels.pixel_scale
    offsets = [np.average(axis, weights=light) for axis in (right, -down)]
    spreads = [
        np.average((axis - mean) ** 2, weights=light) ** 0.5
        for axis, mean in zip((right, -down), offsets, strict=True)
    ]
    return offsets, spreads


def turned(degrees, **cards):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return wcs_header(121, PC1_1=cos, PC1_2=-sin, PC2_1=sin, PC2_2=cos, **cards)


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        (("ELON", "ELAT"), SkyCoord(131.51, 49.21, unit="deg")),
        (("SLON", "SLAT"), SkyCoord(120, 30, unit="deg", frame="supergalactic").icrs),
        (("GLON", "GLAT"), SkyCoord(120, 30, unit="deg", frame="galactic").icrs),
    ],
)
def test_other_frames_give_icrs_positions_both_ways(axes, expected):
    header = wcs_header(61, 120.0, 30.0, scale=10, CTYPE1=f"{axes[0]}-TAN", CTYPE2=f"{axes[1]}-TAN")
    image = np.random.default_rng(0).normal(size=(61, 61))
    image[30, 30] = 100
    fits.writeto("a.fits", image, header)
    pixels = pixels_of("a.fits")
    assert SkyCoord(pixels.ra, pixels.dec, unit="deg").separation(expected).deg < 0.01
    Path("at.csv").write_text(f"id,ra,dec\na,{pixels.ra},{pixels.dec}\n")
    assert pixels_of("a.fits", catalog="at.csv", cutout=11).data[5, 5, 0] == 100


@pytest.mark.parametrize("flags", [{}, {"catalog": "at.csv", "cutout": "24arcsec"}])
def test_oblong_pixels_give_a_square_of_sky_and_a_round_source(flags):
    pixels = pixels_of(write_sky("a.fits", wcs_header(120, CDELT2=0.25 / 3600)), **flags)
    assert pixels.field_of_view == pytest.approx(24 if flags else 30, rel=0.01)
    assert moments(pixels)[1] == pytest.approx([1.5, 1.5], rel=0.03)


def test_sip_coefficients_count_only_if_the_axes_say_so(run):
    distortion = {"A_ORDER": 2, "B_ORDER": 2, "A_2_0": 0.002, "B_0_2": 0.002}
    plain = wcs_header(121, ra=150.005, dec=2.005)
    write_sky("leftover.fits", plain, (121, 121))
    with fits.open("leftover.fits", "update") as hdus:
        hdus[0].header.update(distortion)
    in_use = wcs_header(121, 150.005, 2.005, CTYPE1="RA---TAN-SIP", CTYPE2="DEC--TAN-SIP", **distortion)
    write_sky("in_use.fits", in_use, (121, 121))
    for name in ("leftover.fits", "in_use.fits"):
        assert moments(pixels_of(name, catalog="at.csv", cutout=21))[0] == pytest.approx([0, 0], abs=0.3)
    line = "embed preview --dataset leftover.fits --catalog at.csv --cutout 21 --json"
    assert run(*line.split()).json["ids"] == ["a"]


@pytest.mark.parametrize(
    "header", [turned(30), turned(90), wcs_header(90, scale=0.8), wcs_header(121, CRPIX1=55.5, CRPIX2=63.4)]
)
def test_a_band_on_another_grid_is_lined_up_with_the_first(header):
    write_sky("a_g.fits", wcs_header(121), (121, 121), NORTH_OF_CENTRE)
    write_sky("a_r.fits", header, (121, 121), NORTH_OF_CENTRE)
    pixels = pixels_of("{id}_{band}.fits", cutout=61)
    for band in (0, 1):
        assert moments(pixels, band)[0] == pytest.approx([0, 6], abs=0.05)
    np.testing.assert_array_equal(pixels.data[::-1, :, 0], fits.getdata("a_g.fits")[30:91, 30:91])


@pytest.mark.parametrize("degrees", [25, -40, 130])
def test_north_up_turns_by_any_angle(degrees):
    write_sky("a.fits", turned(degrees), (121, 121), NORTH_OF_CENTRE)
    assert abs(moments(pixels_of("a.fits", cutout=61))[0][0]) > 2
    pixels = pixels_of("a.fits", cutout=61, north_up=True)
    assert moments(pixels)[0] == pytest.approx([0, 6], abs=0.05)
    assert pixels.tilt == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    "lengths", [(10**9, 8), (8, 10**9), (8, 8, 10**8), (8, 8, 1, 10**8), (8, 8, 10**4, 10**4)]
)
def test_an_absurd_size_on_any_axis_is_a_failed_row(embed, lengths):
    Path("d").mkdir()
    write_sky("d/good.fits", wcs_header(120))
    axes = {f"NAXIS{axis}": length for axis, length in enumerate(lengths, 1)}
    Path("d/a.fits").write_text(
        fits.Header({"SIMPLE": True, "BITPIX": 8, "NAXIS": len(axes)} | axes).tostring()
    )
    [failure] = embed("d").failures
    assert failure["id"] == "a"
    assert "over the limit" in failure["reason"] or "truncated" in failure["reason"]


@pytest.mark.parametrize(
    ("cards", "is_same"),
    [
        ({"FILTER": "r", "DATE-OBS": "2020-01-01"}, True),
        ({"CRPIX1": 60.51}, False),
        ({"RADESYS": "FK4"}, False),
        ({"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV", "PV1_1": 1, "PV2_1": 1, "PV1_7": 0.01}, False),
        (
            {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2, "A_1_1": 1e-7},
            False,
        ),
    ],
)
def test_bands_share_a_grid_only_if_their_pixels_lie_at_the_very_same_positions(cards, is_same):
    with quiet_astropy():
        first, second = (
            read_wcs(fits.HDUList([fits.PrimaryHDU(np.zeros((120, 120)), header)]), 0)
            for header in (wcs_header(120), wcs_header(120, **cards))
        )
    assert first.is_same_as(second) == is_same
