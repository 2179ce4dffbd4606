import pytest
from astropy import units

from store.messages.errors import UserError
from store.options.lengths import parse_angle, parse_size


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        *((typed, "64") for typed in (64, "64", "64px", "64 pix", "64 Pixels")),
        *(
            (typed, "12arcsec")
            for typed in ("12arcsec", '12"', "12″", "12 asec", "12 arcseconds", "12000mas")
        ),
        *((typed, "90arcsec") for typed in ("1.5'", "1.5′", "1.5amin", "1.5 arcminutes", "0.025 degrees")),
        (1.5 * units.arcmin, "90arcsec"),
        ("3 x Maj", "3*Maj"),
        ("3*Maj:px", "3*Maj:px"),
        ("3*Maj:arcmin", "180*Maj:arcsec"),
    ],
)
def test_a_size_has_one_spelling_however_it_is_typed(typed, saved):
    assert str(parse_size(typed)) == saved


@pytest.mark.parametrize(
    "typed", ["0", "-3", "12 kpc", "12 m", "12 s", "12 furlongs", "arcsec", "", "3*Maj:kg", "5%"]
)
def test_what_is_no_size_is_refused(typed):
    with pytest.raises(UserError, match="--cutout cannot be"):
        parse_size(typed)


def test_a_match_radius_is_in_arcseconds_and_never_in_pixels():
    assert parse_angle(2) == 2
    assert parse_angle("0.5arcmin") == pytest.approx(30)
    with pytest.raises(UserError, match="--match takes an angle"):
        parse_angle("2px")
