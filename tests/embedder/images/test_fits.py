import bz2
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from samples import flux, shown, wcs_header

import skyembed
from embedder.images.stretch import STRETCHES
from skyembed import UserError

CUBE = flux()


def write(name, data, header=None):
    fits.writeto(name, data, header, overwrite=True)
    return name


def extensions(name, *units):
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(name)
    return name


@pytest.fixture
def expected():
    return shown(write("cube.fits", CUBE, wcs_header()))


def test_a_cube_is_shown_north_up_with_its_last_band_as_red(expected):
    row, column = np.median(np.nonzero(expected[..., 0] > 200), axis=1).astype(int)
    assert (row, column) == pytest.approx((47 - 0.7 * 48, 0.6 * 48), abs=2.5)
    red, green, blue = expected[row, column].astype(float)
    assert (green / red, blue / red) == pytest.approx((2 / 3, 1 / 3), abs=0.04)


def test_extensions_are_ordered_by_band_and_other_planes_left_out(expected):
    units = []
    for band, plane in zip("igr", CUBE[[2, 0, 1]], strict=True):
        units.append(fits.ImageHDU(plane, wcs_header(FILTER=f"HSC-{band.upper()}"), name="SCI"))
        units.append(fits.ImageHDU(plane**2, wcs_header(FILTER=band), name=f"{band}_VAR"))
        units.append(fits.ImageHDU(np.zeros((48, 48), np.int16), fits.Header({"EXTTYPE": "MASK"})))
        units.append(fits.ImageHDU(np.ones((9, 9)), name="PSF"))
    np.testing.assert_array_equal(shown(extensions("many.fits", *units)), expected)


@pytest.mark.parametrize(
    "cards",
    [
        {"BANDS": "irg"},
        {"BAND0": "i", "BAND1": "r", "BAND2": "g"},
        {"CTYPE3": "FREQ"},
        {"CTYPE3": "RGB"},
        {"CTYPE3": "WAVE", "CDELT3": -1},
    ],
)
def test_a_cube_stored_red_to_blue_is_turned_round(expected, cards):
    np.testing.assert_array_equal(shown(write("r.fits", CUBE[::-1], wcs_header(**cards))), expected)


def test_bands_and_hdu_settle_what_headers_do_not(expected):
    np.testing.assert_array_equal(shown(write("r.fits", CUBE[::-1]), bands="3,2,1"), expected)
    extensions("plain.fits", *(fits.ImageHDU(plane) for plane in CUBE))
    with pytest.raises(UserError, match="--hdu"):
        shown("plain.fits")
    np.testing.assert_array_equal(shown("plain.fits", hdu=[1, 2, 3]), expected)
    np.testing.assert_array_equal(shown("plain.fits", bands="g,r,i"), expected)
    with pytest.raises(UserError, match=r"no band z\. Choose --bands from: g, r, i"):
        shown(write("named.fits", CUBE, wcs_header(BANDS="gri")), bands="g,r,z")


def test_one_file_per_band_and_a_missing_band(expected, embed):
    for name in ("72_0", "007"):
        for band, plane in zip("gri", CUBE, strict=True):
            write(f"{name}_{band}_sci.fits", plane, wcs_header())
            write(f"{name}_{band}_var.fits", plane**2)
    Path("72_0_r_sci.fits").unlink()
    np.testing.assert_array_equal(shown("{id}_{band}_sci.fits"), expected)
    missing = "there is no file 72_0_r_sci.fits. A band is missing; --bands says which are needed"
    failures = embed("{id}_{band}_sci.fits").failures
    assert failures == [{"id": "72_0", "reason": missing}]


def test_packing_scaling_and_spare_axes_change_nothing():
    plane = np.round(CUBE[0] * 4) / 4
    grey = shown(write("plain.fits", plane))
    scaled = fits.PrimaryHDU(plane.copy())
    scaled.scale("int16", bscale=0.25, bzero=100)
    scaled.writeto("scaled.fits")
    Path("b.fits.bz2").write_bytes(bz2.compress(Path("scaled.fits").read_bytes()))
    extensions("c.fits.fz", fits.CompImageHDU((plane * 4).astype(np.int32)))
    for name in (
        "scaled.fits",
        "b.fits.bz2",
        "c.fits.fz",
        write("g.FIT.gz", plane),
        write("r.fits", plane[None, None]),
    ):
        np.testing.assert_array_equal(shown(name), grey)


@pytest.mark.parametrize(
    "matrix", [[[-1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]], [[0, -1], [1, 0]], [[0, 1], [-1, 0]]]
)
def test_any_quarter_turn_or_mirror_comes_out_north_up_and_east_left(expected, matrix):
    header = wcs_header(**{f"PC{i + 1}_{j + 1}": matrix[i][j] for i in (0, 1) for j in (0, 1)})
    x, y = WCS(wcs_header()).world_to_pixel(WCS(header).pixel_to_world(*np.meshgrid(range(48), range(48))))
    np.testing.assert_array_equal(
        shown(write("t.fits", CUBE[:, y.round().astype(int), x.round().astype(int)], header)), expected
    )


def test_bands_are_brought_to_one_zero_point(expected):
    zero_points = {"g": 25.0, "r": 30.0, "i": 22.5}
    units = [
        fits.ImageHDU(plane * 10 ** (0.4 * (zero - 25)), wcs_header(BAND=band, MAGZERO=zero))
        for plane, (band, zero) in zip(CUBE, zero_points.items(), strict=True)
    ]
    np.testing.assert_allclose(shown(extensions("z.fits", *units)).astype(int), expected, atol=1)


@pytest.mark.parametrize("bands", [1, 2, 3, 5])
@pytest.mark.parametrize("stretch", ["asinh", "sqrt", "minmax", "percentile", "lupton"])
def test_every_stretch_takes_any_number_of_bands_and_nan(bands, stretch):
    cube = flux(bands=bands)
    cube[:, :5] = np.nan
    picture = shown(write("n.fits", cube), stretch=stretch).astype(int)
    red, _, blue = picture[13, 29]
    assert red > 150
    assert red == blue if bands == 1 else red > blue
    assert picture[-5:].max() == 0


def test_the_legacy_stretch_by_a_worked_example():
    # g, r, z = 0.02, 0.05, 0.1 scale to 0.15, 0.2, 0.25. I = 0.2, so the gain is
    # asinh(4) / (0.2 √20) = 2.342.
    result = STRETCHES["legacy"](np.array([[[0.1, 0.05, 0.02]]]))
    assert result.ravel() == pytest.approx([0.5855, 0.4684, 0.3513], abs=1e-4)


def test_noise_clipping_leaves_the_source_on_black():
    picture = shown(write("radio.fits", CUBE[0]), noise_clip=3)
    assert (picture[30:] == 0).mean() > 0.99
    assert picture[13, 29, 0] > 200


def test_positions_come_from_the_wcs_in_any_frame(embed):
    Path("d").mkdir()
    write("d/a.fits", CUBE, wcs_header(ra=12.5, dec=-30.25))
    write("d/b.fits", CUBE[0], wcs_header(ra=0.0, dec=0.0, CTYPE1="GLON-TAN", CTYPE2="GLAT-TAN"))
    write("d/c.fits", CUBE[0], wcs_header(CTYPE1="RA---XYZ"))
    positions = skyembed.open(embed("d")).objects().select("ra", "dec").rows()
    assert positions == [
        pytest.approx((12.5, -30.25)),
        pytest.approx((266.405, -28.936), abs=1e-3),
        (None, None),
    ]


def test_unusable_fits_are_reported_by_name(embed, caplog):
    Path("d").mkdir()
    write("d/good.fits", CUBE)
    write("d/grey.fits", CUBE[0])
    write("d/nan.fits", CUBE * np.nan)
    write("d/flat.fits", np.ones((9, 9)))
    write("d/hole.fits", CUBE * [[[1]], [[0]], [[1]]], wcs_header(BANDS="grz"))
    write("d/spectra.fits", np.ones((100, 4, 4)))
    Path("d/cut.fits").write_bytes(Path("d/good.fits").read_bytes()[:9000])
    huge = fits.Header({"SIMPLE": True, "BITPIX": 8, "NAXIS": 2, "NAXIS1": 10**5, "NAXIS2": 10**5})
    Path("d/huge.fits").write_text(huge.tostring())
    reasons = {failure["id"]: failure["reason"] for failure in embed("d").failures}
    expected = {"nan": "NaN", "flat": "same value", "hole": "band r is blank", "spectra": "--bands"}
    expected |= {"cut": "truncated", "huge": "over the limit"}
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[name] for name, words in expected.items()), reasons
    assert "do not all have the same bands" in caplog.text


def test_every_survey_file_embeds_or_names_the_flag_that_settles_it(real_data, embed):
    failures = {failure["id"]: failure["reason"] for failure in embed(real_data / "fits").failures}
    assert "--catalog" in failures.pop("cat_lotss_in_mosaic")
    assert failures.keys() == {"des_three_sci_hdus", "hst_wfpc2_4sci"}
    for name, reason in failures.items():
        assert "--hdu" in reason
        assert embed(real_data / "fits" / f"{name}.fits", hdu=2).embedded == 1


def test_hdu_neither_renames_bands_nor_stacks_chips():
    with pytest.raises(UserError, match="no band r"):
        shown(write("g.fits", CUBE[0], wcs_header(FILTER="g")), hdu=0, bands="r")
    chips = (fits.ImageHDU(plane, fits.Header({"CCDCHIP": n}), name="SCI") for n, plane in enumerate(CUBE))
    with pytest.raises(UserError, match="different chips"):
        shown(extensions("chips.fits", *chips), hdu="SCI")


def test_of_stokes_planes_the_intensity_is_shown():
    stokes = write("s.fits", CUBE[:, None], wcs_header(CTYPE3="FREQ", CTYPE4="STOKES"))
    np.testing.assert_array_equal(shown(stokes), shown(write("i.fits", CUBE[0])))
