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
def page(browser):
    """A small laptop's window. An uncaught error, or anything that its policy blocks, fails the test."""
    errors = []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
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
def serve_apart():
    """Start the installed command, and return its process and its address. It is killed at the end."""
    with ExitStack() as stack:

        def start(port=0):
            command = [script("analyze"), "serve", "--port", str(port)]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            return server, server.stdout.readline().split()[1]

        yield start
