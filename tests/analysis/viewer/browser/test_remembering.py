"""The view lives in the address, and the page shows only what is true."""

import re

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from samples import clusters

import skyembed

pytestmark = pytest.mark.slow


@pytest.mark.failing_requests
def test_reload_back_forward_and_a_bookmark_keep_the_list_and_the_place(page, view):
    clusters(n=np.arange(300))
    count, title = page.locator("#count"), page.locator("#panel h2")
    viewer = view("sort=n&direction=up&low=10&place=200")
    expect(title).to_have_text("data210")
    page.keyboard.press("ArrowRight")
    page.reload()
    expect(title).to_have_text("data211")
    expect(page.locator(".tile.current")).to_be_in_viewport()
    expect(page.locator("#low")).to_have_value("10")

    page.keyboard.type("/ata29\n")
    expect(count).to_have_text("11 objects")
    page.keyboard.press("Escape")
    expect(count).to_have_text("290 objects")
    expect(title).to_have_text("data211")
    page.go_back()
    expect(page.locator("#text")).to_have_value("ata29")
    page.go_forward()
    expect(count).to_have_text("290 objects")
    page.click("#earlier")
    expect(page.locator(".tile .id").first).to_have_text("data91")

    page.select_option("#label", '"a"')
    expect(count).to_have_text("90 objects")
    bookmark = page.url
    page.goto("about:blank")
    viewer.close()
    view(port=viewer.port)
    page.goto(bookmark)
    expect(count).to_have_text("90 objects")


def test_a_cluster_colours_the_map_and_is_labelled_at_once_and_a_lasso_outlasts_the_server(
    page, view, draw_lasso
):
    store = skyembed.open(clusters(sizes=(30, 20, 10), apart=12))
    view()
    page.click("#find-clusters")
    expect(page.locator("#notice-task")).to_contain_text("Found 3 clusters")
    page.keyboard.type("l")
    expect(page.locator("#count")).to_have_text("30 objects")
    page.select_option("#cluster", "3")
    expect(page.locator("#count")).to_have_text("10 objects")
    page.keyboard.type("a1m")
    page.get_by_role("button", name="Overwrite").click()
    expect(page.locator("#legend")).to_have_text("cluster 1cluster 2cluster 3")
    expect(page.locator("#saving")).to_have_text("All saved")
    assert store.info()["labels"] == {"a": 40, "b": 20}

    page.fill("#cluster-count", "2")
    page.keyboard.press("Enter")
    expect(page.locator("#outdated")).to_be_visible()
    page.select_option("#cluster", "")
    expect(page.locator("#count")).to_have_text("60 objects")
    draw_lasso()
    expect(page.locator("#scope")).to_have_text("Lasso")
    lassoed = page.locator(".tile .id").all_inner_texts()
    assert 0 < len(lassoed) < 60
    view(page.url.partition("#")[2])
    expect(page.locator(".tile .id")).to_have_text(lassoed)
    expect(page.locator("#map")).to_be_visible()


@pytest.mark.failing_requests
def test_refused_sql_is_marked_and_a_download_has_what_is_shown_or_says_why_not(page, view):
    clusters(n=np.arange(300))
    viewer = view("where=n<150")
    page.fill("#where", "n <")
    page.keyboard.press("Enter")
    expect(page.locator("#not-applied")).to_be_visible()
    expect(page.locator("#notice-sql")).to_contain_text("Cannot use SQL n <")
    assert "where=n%3C150" in page.url
    with page.expect_download() as download:
        page.select_option("#download", "csv")
    assert len(pl.read_csv(download.value.path())) == 150
    expect(page.locator("#download option").first).to_have_text("Download 150 rows")

    page.select_option("#label", '"b"')
    expect(page.locator("#count")).to_have_text("50 objects")
    expect(page.locator("#where")).to_have_value("n<150")

    for _ in range(40):
        page.request.post(viewer.url.replace("/?", "/api/views?"), data={"mistakes": False})
    page.select_option("#download", "csv")
    expect(page.locator("#notice-download")).to_contain_text("no longer held")
    page.get_by_role("button", name="Load it again").click()
    expect(page.locator("#tiles")).to_have_attribute("aria-busy", "false")
    with page.expect_download() as download:
        page.select_option("#download", "csv")
    assert len(pl.read_csv(download.value.path())) == 50

    view("sort=gone")
    expect(page.locator("#notice-address")).to_contain_text("All objects are listed instead")
    expect(page.locator("#sort")).to_have_value("")


def test_the_panel_follows_another_tab(page, view):
    clusters()
    view("object=data0")
    expect(page.locator("#annotation")).to_have_text("Labelled a")
    skyembed.open().label(pl.DataFrame({"id": ["data0"], "label": ["new"]}))
    expect(page.locator("#annotation")).to_have_text("Labelled new")
    expect(page.locator("#classes button").last).to_have_text("4 new 1")


def test_fitted_objects_are_marked_mistakes_are_listed_and_a_range_is_in_percent(page, view):
    clusters(apart=2)
    predicted = skyembed.predict(skyembed.fit(splits=1))
    view("mistakes=1")
    wrong = predicted.filter(pl.col("label") != pl.col("prediction"))
    expect(page.locator("#count")).to_have_text(f"{len(wrong)} objects")
    for split, tile_word, note in (("train", "fitted", "was fitted on this"), ("test", "pred.", "Held out")):
        page.locator(f'.tile[data-id="{wrong.filter(split=split)["id"][0]}"]').click()
        expect(page.locator(".tile.current .prediction small")).to_have_text(tile_word)
        expect(page.locator("#details")).to_contain_text(note)

    page.uncheck("#mistakes")
    page.select_option("#sort", "p_b")
    expect(page.locator("#unit")).to_have_text("%")
    page.fill("#low", "80")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_have_text(f"{(predicted['p_b'] >= 0.8).sum()} objects")
    expect(page.locator(".tile .sorted").first).to_have_text(re.compile(r"p_b +[\d.]+%"))
