import shutil
import subprocess
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from samples import script

import skyembed

LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*LOOPBACK_ONLY, "--disable-gpu"])


@pytest.fixture
def page(browser, request):
    """A small laptop's window. Any error in it fails the test, unless that is marked `failing_requests`."""
    errors = []
    allowed = ("Failed to load resource",) if request.node.get_closest_marker("failing_requests") else ()

    def note(message):
        if message.type == "error" and not message.text.startswith(allowed):
            errors.append(message.text)

    # Without a GPU, drawing the animations would take most of the time.
    with browser.new_context(viewport={"width": 1280, "height": 720}, reduced_motion="reduce") as context:
        context.on("console", note)
        context.on("weberror", lambda error: errors.append(error.error.stack))
        yield context.new_page()
    assert errors == []


@pytest.fixture
def view(page):
    """`view(settings, **options)` starts a viewer, and opens it with those settings in its address."""
    with ExitStack() as stack:

        def start(settings="", **options):
            viewer = stack.enter_context(skyembed.serve(**{"port": 0, **options}))
            page.goto(f"{viewer.url}#{settings}")
            expect(page.locator("#count")).to_contain_text("object")
            return viewer

        yield start
        for tab in page.context.pages:
            tab.close()


@pytest.fixture
def draw_lasso(page):
    """`draw_lasso()` drags the mouse around the left half of the map."""

    def draw():
        box = page.locator("#map canvas").bounding_box()
        middle, top, bottom = box["width"] / 2, box["y"] + 40, box["y"] + box["height"]
        page.mouse.move(2, top)
        page.mouse.down()
        for place in ((middle, top), (middle, bottom), (2, bottom)):
            page.mouse.move(*place)
        page.mouse.up()

    return draw


@pytest.fixture
def serve_apart():
    """Start the installed command, and return its process and its address. It is killed at the end."""
    with ExitStack() as stack:

        def start():
            command = [script("analyze"), "serve", "--port", "0"]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            return server, server.stdout.readline().split()[1]

        yield start
