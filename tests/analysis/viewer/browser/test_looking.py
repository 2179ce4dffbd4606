"""The pictures, the tiles, the searches and the links."""

from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from astropy.io import fits
from playwright.sync_api import expect
from samples import clusters, flux, quick_fit, wcs_header

import skyembed

pytestmark = pytest.mark.slow


def test_the_large_view_zooms_shows_one_band_and_has_a_true_scale_bar(embed, page, view):
    Path("cubes").mkdir()
    for number in range(3):
        fits.writeto(f"cubes/{number}.fits", flux(number), wcs_header(ra=150 + number, scale=0.5))
    embed("cubes", bands="g,r,i")
    view("large=1&search=0")
    picture, bar = page.locator("#large-frame img"), page.locator("#scale-bar")

    def arcsec_across():
        length = float(bar.inner_text().removesuffix("″"))
        return length * picture.bounding_box()["width"] / bar.bounding_box()["width"]

    def is_grey():
        expect(picture).to_have_js_property("naturalWidth", 48)
        return picture.evaluate(
            """image => {
              const context = new OffscreenCanvas(48, 48).getContext("2d");
              context.drawImage(image, 0, 0);
              return context.getImageData(0, 0, 48, 48).data.every((level, at, all) => at % 4 || level ===
              all[at + 2]);
            }"""
        )

    expect(bar).to_contain_text("″")
    assert not is_grey()
    side = picture.bounding_box()["width"]
    assert side > 400
    page.keyboard.type("++")
    assert picture.bounding_box()["width"] == pytest.approx(2.25 * side, abs=1)
    assert arcsec_across() == pytest.approx(24, rel=0.02)

    expect(page.locator("#band option")).to_have_text(["all", "g", "r", "i"])
    page.select_option("#band", "r")
    page.select_option("#stretch", "sqrt")
    page.click("#next")
    expect(picture).not_to_have_attribute("alt", "0")
    assert is_grey()
    assert "band=1&stretch=sqrt" in picture.get_attribute("src")


def test_a_heat_map_has_its_class_and_key_and_an_upload_is_shown_with_distances(store, shapes, page, view):
    quick_fit()
    view("object=ring/0")
    expect(page.locator("#inset .heat-key")).to_contain_text("Evidence for ring")
    page.keyboard.press("h")
    page.select_option("#heat-class", "bar")
    expect(page.locator("#large-key")).to_contain_text("Evidence for bar")
    expect(page.locator("#large-frame img")).to_have_js_property("naturalWidth", 512)
    page.keyboard.press("Escape")

    held = []
    page.route("**/api/search*", lambda route: held.append(route))
    page.set_input_files("#file", shapes / "blob" / "4.png")
    expect(page.locator("#notice-upload")).to_contain_text("4.png")
    page.unroute("**/api/search*")
    expect(page.locator("#scope")).to_have_text("Like 4.png")
    page.reload()
    expect(page.locator("#query img")).to_have_js_property("naturalWidth", 224)
    expect(page.locator(".tile").first).to_contain_text("blob/4")
    expect(page.locator(".tile .distance").first).to_have_text("distance 0.000")


def test_ten_long_classes_fit_and_no_text_covers_a_picture_or_loses_an_ids_number(page, view):
    names = [f"unbarred_loose_spiral_{number}" for number in range(10)]
    clusters("a_very_long_name_of_a_survey_", sizes=[12] * 10, names=names)
    skyembed.fit(splits=1, c=1)
    view("sort=confidence")
    expect(page.locator(".bar")).to_have_count(10)
    for button in page.locator("header button, #controls button, #summary > button, footer button").all():
        if button.is_visible():
            expect(button).to_be_in_viewport(ratio=1)
    assert page.evaluate("classes.scrollHeight <= classes.clientHeight")

    tile = page.locator(".tile").first
    frame, picture, label, text = (
        part.bounding_box() for part in (tile, *map(tile.locator, ("img", ".label", "bdi")))
    )
    assert label["y"] >= picture["y"] + picture["height"]
    assert text["x"] < frame["x"] < text["x"] + text["width"] < frame["x"] + frame["width"]

    page.locator("#tile-size").fill("290")
    page.reload()
    assert page.locator(".tile img").first.bounding_box()["width"] >= 290


def test_the_maps_pictures_grow_with_the_zoom(store, page, view):
    page.add_init_script(
        """CanvasRenderingContext2D.prototype.drawImage = (image, x, y, side) => {
          window.drawnSide = side;
          if (y > 50 && y < 350 && x > 0 && x < 400) window.drawnAt = { x: x + side / 2, y: y + side / 2 };
        };"""
    )
    view("map=1")
    expect(page.locator("#legend")).to_contain_text("ring")
    page.click("#zoom-in")
    first = page.wait_for_function("() => window.drawnAt && window.drawnSide").json_value()
    page.locator("#map canvas").hover(position=page.evaluate("window.drawnAt"))
    for _ in range(3):
        page.mouse.wheel(0, -100)
    page.wait_for_function("first => window.drawnSide > 1.5 * first", arg=first)


@pytest.mark.parametrize(
    ("dec", "position"), [(-0.0000015, "0.250000 -0.000002"), (41.25, "0.250000 +41.250000")]
)
def test_the_outside_links_have_the_forms_that_their_sites_read(page, view, dec, position):
    clusters(ra=np.full(300, 0.25), dec=np.full(300, dec))
    view()
    expect(page.locator(".links a")).to_have_count(3)
    links = [urlsplit(link.get_attribute("href")) for link in page.locator(".links a").all()]
    ra_text, dec_text = position.replace("+", "").split()
    assert {link.geturl().partition("?")[0]: parse_qs(link.query) for link in links} == {
        "https://www.legacysurvey.org/viewer": {
            "ra": [ra_text],
            "dec": [dec_text],
            "zoom": ["16"],
            "mark": [f"{ra_text},{dec_text}"],
        },
        "https://simbad.cds.unistra.fr/simbad/sim-coo": {
            "Coord": [position],
            "Radius": ["10"],
            "Radius.unit": ["arcsec"],
        },
        "https://aladin.cds.unistra.fr/AladinLite/": {"target": [position], "fov": ["0.03"]},
    }
    # Not every site reads a plus as a space, and none gets the viewer's token as the referrer.
    assert not any("+" in link.query for link in links)
    assert page.locator(".links a[rel=noreferrer]").count() == 3


@pytest.mark.slow
def test_the_list_goes_to_topcat_and_a_row_chosen_there_opens(store, topcat, view, page):
    view()
    page.click("#send")
    expect(page.locator("#toast")).to_contain_text("Sent 72 rows to topcat")
    topcat.choose(40)
    expect(page.locator("#scope")).to_contain_text(f"Like {topcat.loaded[0]['table']['id'][40]}")
