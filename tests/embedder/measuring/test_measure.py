"""Measurements agree with the truth of simulated galaxies, and with Source Extractor's."""

import numpy as np
import pytest
import sep
from astropy.io import fits
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import galaxy, pixels_of, save, wcs_header

from embedder.images.pixels import FLUX, Pixels
from embedder.measuring.measure import measure, measuring_for


def measured(pixels):
    measuring = measuring_for(pixels)
    return dict(zip((name[4:] for name in measuring.columns), measure(pixels, measuring), strict=True))


def observe(light, fluxes=(100, 200), sky=5, noise=0.01, **cards):
    """Return the measurements of `light` in g and r, with `fluxes` in µJy and pixels of 0.5 arcseconds."""
    cube = np.random.default_rng(0).normal(sky + np.multiply.outer(fluxes, light), noise)
    fits.writeto("a.fits", cube, wcs_header(len(light), BANDS="gr", BUNIT="uJy", **cards), overwrite=True)
    return measured(pixels_of("a.fits"))


@pytest.mark.parametrize(
    ("side", "radius", "axis_ratio", "angle"), [(64, 4, 0.7, 30), (128, 10, 0.3, 100), (400, 20, 0.5, 160)]
)
def test_a_disc_is_measured_as_it_was_made_and_as_sep_does(side, radius, axis_ratio, angle):
    ours = observe(galaxy(side, radius, axis_ratio, angle), noise=0.003)
    assert (ours["flux_g"], ours["flux_r"]) == pytest.approx((100, 200), rel=0.04)
    assert ours["mag_g"] == pytest.approx(18.9, abs=0.04)
    assert ours["colour_g_r"] == pytest.approx(2.5 * np.log10(2), abs=0.01)
    assert ours["radius"] == pytest.approx(radius / 2, rel=0.06)
    assert ours["axis_ratio"] == pytest.approx(axis_ratio, abs=0.03)
    assert ours["angle"] == pytest.approx(angle, abs=1)
    assert ours["concentration"] == pytest.approx(2.8, abs=0.2)
    assert abs(ours["asymmetry"]) < 0.1

    image = fits.getdata("a.fits")[1].astype(float) - 5
    found = max(sep.extract(image, 3, err=0.003), key=lambda source: source["flux"])
    ellipse = [[found[name]] for name in ("x", "y", "a", "b", "theta")]
    kron_radius, _ = sep.kron_radius(image, *ellipse, 6)
    [kron_flux], _, _ = sep.sum_ellipse(image, *ellipse, 2.5 * kron_radius)
    assert ours["flux_r"] == pytest.approx(kron_flux, rel=0.05)
    assert ours["axis_ratio"] == pytest.approx(found["b"] / found["a"], abs=0.04)
    assert ours["angle"] == pytest.approx((np.degrees(found["theta"]) - 90) % 180, abs=1.5)


def test_a_bulge_is_more_concentrated_and_a_lopsided_galaxy_more_asymmetric():
    disc = galaxy(96, 8)
    plain = observe(disc)
    assert observe(galaxy(96, 8, sersic=3))["concentration"] > plain["concentration"] + 0.5
    assert observe(disc + 0.15 * np.roll(galaxy(96, 2), 9, 1))["asymmetry"] > plain["asymmetry"] + 0.1
    profile = [plain[f"ring{ring}_light"] for ring in range(1, 6)]
    assert profile == sorted(profile)


def test_the_angle_is_from_north_on_a_tilted_grid():
    cos, sin = np.cos(np.radians(20)), np.sin(np.radians(20))
    ours = observe(galaxy(96, 6, 0.4, 50), PC1_1=cos, PC1_2=-sin, PC2_1=sin, PC2_2=cos)
    assert abs(ours["angle"] - 50) == pytest.approx(20, abs=1)
    assert measured(pixels_of("a.fits", north_up=True))["angle"] == pytest.approx(ours["angle"], abs=1)


def test_a_neighbour_or_a_gap_hardly_changes_the_flux():
    disc = galaxy(96, 5)
    with_neighbour = disc + 3 * np.roll(galaxy(96, 1.5, sersic=0.5), 19, 1)
    with_gap = np.where(abs(np.arange(96) - 54) < 2, np.nan, disc)
    for light in (with_neighbour, with_gap):
        assert observe(light)["flux_r"] == pytest.approx(200, rel=0.08)


def test_empty_sky_has_a_flux_near_zero_and_no_shape():
    ours = observe(galaxy(64), fluxes=(0, 0))
    assert abs(ours["flux_r"]) < 1
    assert np.isnan([ours["radius"], ours["axis_ratio"], ours["angle"]]).all()


def test_a_jpeg_is_measured_in_pixels_and_in_its_channels():
    light = galaxy(128, 12, 0.5, 40, sersic=0.5)[::-1]
    ours = measured(
        pixels_of(save("a.jpg", (10 + light[..., None] / light.max() * [200, 150, 100]).astype("u1")))
    )
    assert ours["flux_red"] / ours["flux_blue"] == pytest.approx(2, rel=0.05)
    assert (ours["radius"], ours["angle"]) == pytest.approx((12, 40), abs=1)


@given(
    st.integers(2, 12).flatmap(lambda side: arrays(np.float32, (side, side, 2), elements=st.floats(width=32)))
)
@example(np.full((4, 4, 2), -3e38, np.float32))
@example(np.pad(np.full((2, 2, 2), 3e38, np.float32), ((3, 3), (3, 3), (0, 0))))
def test_any_pixels_give_numbers_or_nan(data):
    assert not np.isinf(list(measured(Pixels(data, FLUX)).values())).any()
