"""Whole sessions in the viewer: in Chromium, in Firefox, in a notebook's frame, and on a store in S3."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import expect
from samples import clusters, picture, save

import skyembed
from store.disk.layout import as_path

MARKUP = "<img src=x onerror=console.error(1)>"

# Whatever Firefox asks of the outside goes to a closed port on this machine.
LOOPBACK_ONLY = {
    "network.dns.disabled": True,
    "network.proxy.type": 1,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    **{f"network.proxy.{protocol}": "127.0.0.1" for protocol in ("http", "ssl")},
    **{f"network.proxy.{protocol}_port": 9 for protocol in ("http", "ssl")},
}


def search(page, text, count):
    page.keyboard.press("/")
    page.keyboard.type(f"{text}\n")
    expect(page.locator("#scope")).to_contain_text(text)
    expect(page.locator("#count")).to_have_text(f"{count} objects")


@pytest.mark.slow
@pytest.mark.failing_requests
def test_from_no_labels_to_a_classifier_and_a_ranking_which_outlive_the_server(
    embed, shapes, page, serve_apart
):
    store = skyembed.open(embed(shapes, no_labels=True, pools="core"))
    press, title, outcome = page.keyboard.press, page.locator("#panel h2"), page.locator("#notice-task")
    server, url = serve_apart()
    page.goto(url)
    expect(page.locator("#count")).to_have_text("72 objects")
    expect(page.locator("#sort")).to_have_value("label_next")
    for key, kind in (("1", "ring"), ("2", "bar")):
        press("c")
        page.keyboard.type(f"{kind}\n")
        expect(page.locator("#toast")).to_contain_text(f"Press {key}")
        search(page, f"{kind}/", 24)
        expect(title).to_have_text(f"{kind}/0")
        page.keyboard.type(key * 6)
        expect(page.locator(".tile .label")).to_have_count(6)
    press("z")
    expect(page.locator(".tile .label")).to_have_count(5)
    expect(title).to_have_text("bar/5")

    press("f")
    expect(outcome).to_contain_text("Saved the head “viewer”")
    press("l")
    expect(page.locator("#count")).to_have_text("61 objects")
    page.select_option("#label", '"ring"')
    expect(page.locator("#count")).to_have_text("6 objects")
    expect(page.locator(".bar").first).to_contain_text("ring")
    neighbour = page.locator("#neighbours button").first
    name = neighbour.locator("img").get_attribute("alt")
    press("a")
    neighbour.click()
    expect(page.locator("#selected")).to_be_hidden()
    expect(title).to_have_text(name)
    assert name.startswith("ring/")

    search(page, "blob/", 24)
    expect(title).to_have_text("blob/0")
    page.keyboard.type("yyy")
    press("r")
    expect(outcome).to_contain_text("Ranked from 3 yes")
    press("l")
    expect(page.locator("#count")).to_have_text("69 objects")
    expect(title).to_contain_text("blob/")
    server.kill()
    assert store.info()["labels"] == {"bar": 5, "ring": 6}

    page.goto(serve_apart()[1])
    expect(page.locator("#classes button")).to_have_text(["1 ring 6", "2 bar 5"])
    expect(page.locator("#head")).to_have_value("viewer")
    page.select_option("#mark", "true")
    expect(page.locator("#count")).to_have_text("3 objects")


def test_the_map_the_panel_a_dropped_image_and_a_download_with_markup_everywhere(embed, shapes, page):
    save(shapes / "ring" / f"{MARKUP}.png", picture("ring", 99))
    files = [str(path.relative_to(shapes)) for path in sorted(shapes.rglob("*.png"))]
    columns = {"ra": [150 + n / 100 for n in range(73)], "dec": [-2.5] * 73, MARKUP: [MARKUP] * 73}
    store = skyembed.open(
        embed(shapes, catalog=pl.DataFrame({"file": files, **columns}), size=48, pools="core")
    )
    store.label(pl.DataFrame({"id": [f"bar/{n}" for n in range(24)]}), value=MARKUP)
    skyembed.fit(splits=1)
    (shapes / "blob" / "0.png").unlink()
    with skyembed.serve(port=0) as viewer:
        page.goto(viewer.url)
        expect(page.locator("#count")).to_have_text("73 objects")
        page.keyboard.press("m")
        expect(page.locator("#map-note")).to_contain_text("All 73 objects")
        expect(page.locator("#legend")).to_contain_text(MARKUP)
        page.mouse.move(2, 125)
        page.mouse.down()
        for place in ((265, 125), (265, 600), (2, 600)):
            page.mouse.move(*place)
        page.mouse.up()
        expect(page.locator("#scope")).to_have_text("Lasso")
        expect(page.locator("#count")).not_to_have_text("73 objects")
        with page.expect_download() as download:
            page.select_option("#download", "csv")
        assert page.inner_text("#count") == f"{len(pl.read_csv(download.value.path()))} objects"

        page.set_input_files("#file", shapes / "ring" / f"{MARKUP}.png")
        expect(page.locator("#panel h2")).to_have_text(f"ring/{MARKUP}")
        expect(page.locator("#panel dd").last).to_have_text(MARKUP)
        expect(page.locator("#heat")).to_have_js_property("naturalWidth", 512)
        page.click("#edit-classes")
        expect(page.locator("#class-rows input").last).to_have_value(MARKUP)
        assert page.locator("img[src=x]").count() == 0
        page.goto("about:blank")


def test_a_doubtful_label_is_listed_first_and_a_grader_has_keys_for_the_others_grades(store, page):
    opened_store = skyembed.open(store)
    opened_store.label(pl.DataFrame({"id": ["ring/3"], "label": ["bar"]}))
    with skyembed.serve(port=0) as viewer:
        page.goto(viewer.url)
        expect(page.locator("#count")).to_have_text("72 objects")
        page.select_option("#sort", "label_doubt")
        expect(page.locator(".tile").first).to_contain_text("ring/3label barsuggested ring")
        page.goto("about:blank")

    opened_store.label(pl.DataFrame({"id": ["bar/0", "bar/1"], "label": ["A", "B"]}), grader="ann")
    with skyembed.serve(port=0, grader="bob") as viewer:
        page.goto(viewer.url)
        expect(page.locator("#grader")).to_contain_text("Grading as bob")
        expect(page.locator("#panel h2")).to_be_visible()
        expect(page.locator(".tile .label")).to_have_count(0)
        page.keyboard.press("2")
        expect(page.locator(".tile .label")).to_have_text("label B")
        expect(page.locator("#saving")).to_have_text("All saved")
        page.goto("about:blank")
    assert opened_store.info()["graders"] == {"ann": 2, "bob": 1}


def test_a_notebook_shows_the_viewer_in_a_frame_in_which_labels_are_saved(page):
    store = skyembed.open(clusters())
    with skyembed.serve(port=0) as viewer:
        Path("notebook.html").write_text(viewer._repr_html_())
        page.goto(Path("notebook.html").absolute().as_uri())
        frame = page.frame_locator("iframe")
        frame.locator(".tile").first.click()
        page.keyboard.press("y")
        expect(frame.locator("#yes small")).to_have_text("1")
        page.close()
    assert store.info()["marks"] == {"interesting": 1}


@pytest.mark.slow
def test_a_store_on_s3_keeps_its_labels_classes_and_clusters(store, bucket, page, view):
    remote = f"{bucket}/shapes.store"
    as_path(remote).fs.put(str(store), remote, recursive=True)
    view("search=blob/", store=remote)
    expect(page.locator(".tile img").first).to_have_js_property("naturalWidth", 224)
    page.keyboard.type("cstar\n")
    expect(page.locator("#classes button")).to_have_count(4)
    page.keyboard.type("444zg")
    expect(page.locator("#notice-task")).to_contain_text("clusters")
    assert skyembed.open(remote).info()["labels"]["star"] == 2

    view("cluster=1", store=remote)
    expect(page.locator("#cluster")).to_have_value("1")
    expect(page.locator("#classes button").last).to_have_text("4 star 2")


@pytest.mark.slow
def test_one_pass_in_firefox(store):
    if not (firefox := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox: apt-get install firefox-esr")
    from marionette_driver import By, Wait, errors
    from marionette_driver.marionette import Marionette

    browser = Marionette(bin=firefox, port=0, headless=True, prefs=LOOPBACK_ONLY, gecko_log="firefox.log")

    def wait_for(selector, text):
        ignored = (errors.NoSuchElementException, errors.StaleElementException)
        waiting = Wait(browser, timeout=90, ignored_exceptions=ignored)
        waiting.until(
            lambda _: text in browser.find_element(By.CSS_SELECTOR, selector).text,
            message=f"{selector}: {text}",
        )

    def type_keys(keys):
        browser.actions.sequence("key", "keyboard").send_keys(keys).perform()

    try:
        browser.start_session()
        browser.set_window_rect(width=1280, height=800)
        with skyembed.serve(port=0) as viewer:
            browser.navigate(viewer.url)
            wait_for("#count", "72 objects")
            type_keys("/blob/\ue007")  # The last key is Enter.
            wait_for("#panel h2", "blob/0")
            type_keys("111zy")
            wait_for("#classes button", "26")
            wait_for("#saving", "All saved")

            browser.refresh()
            wait_for("#panel h2", "blob/3")
            type_keys("v")
            wait_for("#scale-bar", "px")
            browser.go_back()
            wait_for("#count", "72 objects")
            type_keys("m")
            wait_for("#legend", "ring")
    finally:
        browser.cleanup()
    info = skyembed.open(store).info()
    assert (info["labels"], info["marks"]) == ({"bar": 26, "blob": 22, "ring": 24}, {"interesting": 1})
