import shutil
import subprocess
from contextlib import contextmanager

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from samples import picture, save, script

import skyembed

MARKUP = "<img src=x onerror=console.error(1)>"
LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=120_000)


@pytest.fixture
def page():
    """A laptop's window. Any error in its console fails the test."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium: apt-get install chromium")
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*LOOPBACK_ONLY, "--disable-gpu"])
        # Without a GPU, drawing the animations would take most of the time.
        page = browser.new_page(viewport={"width": 1366, "height": 768}, reduced_motion="reduce")
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


@contextmanager
def opened(page):
    """The installed command, which is killed without warning at the end."""
    with subprocess.Popen([script("analyze"), "serve", "--port", "0"], stdout=subprocess.PIPE) as server:
        try:
            page.goto(server.stdout.readline().split()[1].decode())
            yield
            page.goto("about:blank")
        finally:
            server.kill()


def search(page, text, count):
    page.keyboard.press("/")
    page.keyboard.type(f"{text}\n")
    expect(page.locator("#scope")).to_contain_text(text)
    expect(page.locator("#count")).to_have_text(f"{count} objects")


@pytest.mark.slow
def test_from_no_labels_to_a_classifier_and_a_ranking_which_outlive_the_server(embed, shapes, page):
    store = skyembed.open(embed(shapes, no_labels=True, pools="core"))
    press, title, toast = page.keyboard.press, page.locator("#panel h2"), page.locator("#toast")
    with opened(page):
        expect(page.locator("#count")).to_have_text("72 objects")
        for key, kind in (("1", "ring"), ("2", "bar")):
            press("c")
            page.keyboard.type(f"{kind}\n")
            search(page, f"{kind}/", 24)
            expect(title).to_have_text(f"{kind}/0")
            page.keyboard.type(key * 6)
            expect(page.locator(".tile .label")).to_have_count(6)
        press("z")
        expect(page.locator(".tile .label")).to_have_count(5)
        expect(title).to_have_text("bar/5")

        press("f")
        expect(toast).to_contain_text("Saved the head “viewer”")
        expect(page.locator("#count")).to_have_text("61 objects")
        page.select_option("#label", '"ring"')
        expect(page.locator("#count")).to_have_text("6 objects")
        expect(page.locator(".bar").first).to_contain_text("ring")
        neighbour = page.locator("#neighbours button").first
        name = neighbour.locator("img").get_attribute("alt")
        press("a")
        neighbour.click()
        expect(page.locator("#selected")).to_be_empty()
        expect(title).to_have_text(name)
        assert name.startswith("ring/")

        search(page, "blob/", 24)
        expect(title).to_have_text("blob/0")
        page.keyboard.type("yyy")
        press("r")
        expect(toast).to_contain_text("Ranked from 3 yes")
        expect(page.locator("#count")).to_have_text("69 objects")
        expect(title).to_contain_text("blob/")
    assert store.info()["labels"] == {"bar": 5, "ring": 6}
    with opened(page):
        expect(page.locator("#classes button")).to_have_text(["1 ring 6", "2 bar 5"])
        expect(page.locator("#head")).to_have_value("viewer")
        page.select_option("#mark", "true")
        expect(page.locator("#count")).to_have_text("3 objects")
        page.route("**/api/edits/*", lambda route: route.fulfill(body="cut off"), times=1)
        press("1")
        expect(toast).to_contain_text("Not saved")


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
        for place in ((285, 125), (285, 670), (2, 670)):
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
        links = [link.get_attribute("href") for link in page.locator(".links a").all()]
        assert [link.split("/")[2] for link in links] == [
            *("www.legacysurvey.org", "simbad.cds.unistra.fr", "aladin.cds.unistra.fr")
        ]
        assert all("150.72" in link and "-2.5" in link for link in links)
        assert page.locator("img[src=x]").count() == 0
        page.goto("about:blank")


def test_a_doubtful_label_is_listed_first_and_a_grader_has_keys_for_the_others_grades(store, page):
    opened_store = skyembed.open(store)
    opened_store.label(pl.DataFrame({"id": ["ring/3"], "label": ["bar"]}))
    with skyembed.serve(port=0) as viewer:
        page.goto(viewer.url)
        expect(page.locator("#count")).to_have_text("72 objects")
        page.select_option("#sort", "label_doubt")
        expect(page.locator(".tile").first).to_contain_text("ring/3ring?")
        page.goto("about:blank")

    opened_store.label(pl.DataFrame({"id": ["bar/0", "bar/1"], "label": ["A", "B"]}), grader="ann")
    with skyembed.serve(port=0, grader="bob") as viewer:
        page.goto(viewer.url)
        expect(page.locator("#store")).to_contain_text("Grading as bob")
        expect(page.locator("#panel h2")).to_be_visible()
        expect(page.locator(".badge.label")).to_have_count(0)
        page.keyboard.press("2")
        expect(page.locator(".badge.label")).to_have_text("B")
        page.goto("about:blank")
    assert opened_store.info()["graders"] == {"ann": 2, "bob": 1}
