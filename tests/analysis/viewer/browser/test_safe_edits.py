"""No label is lost or misplaced, whatever the server, the network, another tab or the user's fingers do."""

import re
import signal
import socket
import socketserver
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from samples import cloud, vector_store

import skyembed
from store.disk.layout import locate_store
from store.objects.labels import picked_ids

IN_ORDER = "sort=n&direction=up"
UNLABELLED = f"{IN_ORDER}&label=null"


@pytest.fixture
def labels():
    """Make a store of 16 objects, 12 of them labelled a or b. Give a reader of the first four's labels."""
    x = cloud(16) + 8 * np.repeat([0, 1, -1], [4, 6, 6])[:, None]
    store = skyembed.open(vector_store(x, n=range(16), label=[None] * 4 + ["a"] * 6 + ["b"] * 6))
    return lambda: "".join(store.objects()["label"].head(4).fill_null("-"))


def wait_until_saved(page):
    expect(page.locator("#saving")).to_have_text("All saved")


@pytest.mark.failing_requests
def test_edits_outlast_a_stopped_server_and_reach_the_next_one(labels, page, view):
    viewer = view(IN_ORDER)
    viewer.close()
    page.keyboard.type("121z")
    notice = page.locator("#notice-unsaved")
    expect(notice).to_contain_text("Not saved yet: 4 edits")
    page.wait_for_timeout(5000)
    assert "Not saved yet: 4 edits" in notice.inner_text()
    expect(page.locator(".tile .label").first).to_have_text("label a")

    with page.expect_event("dialog") as leaving:
        page.evaluate("setTimeout(() => location.reload())")
    assert leaving.value.type == "beforeunload"
    leaving.value.dismiss()

    with skyembed.serve(port=viewer.port) as again:
        page.context.new_page().goto(again.url)
        wait_until_saved(page)
        expect(notice).to_be_hidden()
    assert labels() == "ab--"
    assert len(skyembed.open().history()) == 1 + 4  # Though two tabs sent them.


@pytest.mark.failing_requests
def test_edits_outlast_their_tab_and_never_reach_another_store(labels, page, view):
    viewer = view(IN_ORDER)
    viewer.close()
    page.keyboard.type("2")
    expect(page.locator("#notice-unsaved")).to_be_visible()
    tab = page.context.new_page()
    page.close()

    other = skyembed.open(vector_store(cloud(16), name="other"))
    for store, expected in (("other.store", "----"), ("vectors.store", "b---")):
        with skyembed.serve(port=viewer.port, store=store) as again:
            tab.goto(again.url)
            expect(tab.locator("#count")).to_contain_text("objects")
            wait_until_saved(tab)
        assert labels() == expected
    assert other.info()["labels"] == {}


@pytest.mark.slow
def test_a_suspended_server_is_reported_and_the_panel_keeps_up(labels, page, serve_apart):
    server, url = serve_apart()
    page.goto(f"{url}#{IN_ORDER}")
    expect(page.locator("#panel h2")).to_have_text("v0")
    server.send_signal(signal.SIGSTOP)
    page.keyboard.type("12")
    assert page.inner_text("#panel h2") == "v2"
    expect(page.locator("#notice-unsaved")).to_contain_text("Not saved yet: 2 edits")
    server.send_signal(signal.SIGCONT)
    wait_until_saved(page)
    assert labels() == "ab--"


@contextmanager
def dropping_proxy(port):
    """Give a proxy's port, and an event. While that is set, edits arrive but their replies are lost."""
    is_dropping = threading.Event()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n"))
            length = re.search(rb"Content-Length: (\d+)", head)
            with socket.create_connection(("127.0.0.1", port)) as server:
                server.sendall(
                    head.replace(b"keep-alive", b"close")
                    + b"\r\n"
                    + self.rfile.read(int(length[1]) if length else 0)
                )
                reply = server.makefile("rb").read() if head else b""
            if not (is_dropping.is_set() and b"/edits/" in head):
                self.wfile.write(reply)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy.server_address[1], is_dropping
        proxy.shutdown()


@pytest.mark.failing_requests
def test_an_edit_whose_reply_a_proxy_drops_is_made_once_and_can_be_undone(labels, page):
    with skyembed.serve(port=0) as viewer, dropping_proxy(viewer.port) as (port, is_dropping):
        page.goto(f"http://127.0.0.1:{port}/?{urlsplit(viewer.url).query}#{IN_ORDER}")
        expect(page.locator("#panel h2")).to_have_text("v0")
        is_dropping.set()
        page.keyboard.type("12")
        expect(page.locator("#notice-unsaved")).to_contain_text("Not saved yet: 2 edits")
        is_dropping.clear()
        wait_until_saved(page)
        assert labels() == "ab--"
        page.keyboard.type("zz")
        wait_until_saved(page)
        page.close()
    assert labels() == "----"
    assert len(skyembed.open().history()) == 1 + 4


def test_a_whole_list_spares_the_labels_given_since_and_shows_the_conflict(labels, page, view):
    view(UNLABELLED)
    page.keyboard.press("2")
    skyembed.open().label(pl.DataFrame({"id": ["v2"], "label": ["b"]}))
    page.keyboard.type("a1")
    conflict = page.locator("#notice-label-conflict")
    expect(conflict).to_contain_text(re.compile("2 objects.* v0 has the label b, where you gave the label a"))
    assert labels() == "baba"
    conflict.get_by_text("Overwrite").click()
    wait_until_saved(page)
    assert labels() == "aaaa"


@pytest.mark.failing_requests
def test_one_key_spares_a_label_that_the_page_has_not_seen_and_so_does_its_undo(labels, page, view):
    view(IN_ORDER)
    page.route("**/api/state*", lambda route: route.abort())  # So the page hears of no change.
    page.wait_for_load_state("networkidle")
    skyembed.open().label(pl.DataFrame({"id": ["v0"], "label": ["b"]}))
    page.keyboard.type("1z")
    expect(page.locator("#notice-label-conflict")).to_contain_text("v0 has the label b")
    wait_until_saved(page)
    assert labels() == "b---"


@pytest.mark.failing_requests
def test_classes_keep_their_keys_through_a_restart_a_renaming_and_a_removal(labels, page, view):
    buttons = page.locator("#classes button")
    view(IN_ORDER)
    for name, count in (("spiral", 3), ("Edge-on", 4), ("Spiral ", 4)):
        page.keyboard.type(f"c{name}\n")
        expect(buttons).to_have_count(count)
    expect(page.locator("#toast")).to_contain_text("there already. Press 3")
    page.keyboard.press("4")

    page.click("#edit-classes")
    page.get_by_label("The name of Edge-on").fill("A")
    page.keyboard.press("Enter")
    expect(page.locator("#class-problem")).to_contain_text("There is a class a already")
    page.get_by_label("The name of Edge-on").fill("disc")
    page.keyboard.press("Enter")
    expect(page.get_by_label("The name of disc")).to_be_visible()
    page.locator("#class-rows form").nth(2).get_by_text("Remove").click()
    expect(buttons).to_have_text(["1 a 6", "2 b 6", "4 disc 1"])
    page.keyboard.press("Escape")
    page.keyboard.press("z")
    expect(buttons.last).to_have_text("4 disc 0")

    skyembed.open().rename_class("a", "zebra")
    view()
    expect(buttons).to_have_text(["1 zebra 6", "2 b 6", "4 disc 0"])


def test_labelling_a_proposed_list_and_undoing_it_bars_nothing_from_the_test_sets(labels, page, view):
    view("sort=label_next&direction=up&label=null")
    page.keyboard.type("a1")
    wait_until_saved(page)
    assert len(picked_ids(locate_store())) == 4
    page.keyboard.press("z")
    wait_until_saved(page)
    assert picked_ids(locate_store()).is_empty()

    # One by one, the third is a random object, which can be tested on.
    page.locator(".tile").first.click()
    ids = page.locator(".tile .id").all_inner_texts()
    page.keyboard.type("1111")
    wait_until_saved(page)
    assert set(ids) - set(picked_ids(locate_store())) == {ids[2]}


def test_a_finished_fit_gives_true_figures_and_warnings_and_leaves_the_list_alone(labels, page, view):
    skyembed.open().label(pl.DataFrame({"id": ["v3"], "label": ["rare"]}))
    view(IN_ORDER)
    page.keyboard.press("f")
    notice = page.locator("#notice-task")
    expect(notice).to_contain_text("Too few labels yet for rare")
    tested = pl.read_parquet(next(locate_store().glob("heads/viewer/held_out*")).path)["id"].n_unique()
    assert tested > 2
    expect(notice).to_contain_text(
        re.compile(
            rf"100% right, which is {tested} of {tested} test objects \(95% interval: [3-7]\d% to 100%"
        )
    )
    page.keyboard.press("1")
    wait_until_saved(page)
    assert labels() == "a--rare"
    notice.get_by_text("List what to label next").click()
    expect(page.locator("#count")).to_have_text("2 objects")


def test_no_key_or_click_lands_twice_and_undo_and_redo_say_what_they_did(labels, page, view):
    view(UNLABELLED)
    page.locator("#classes button").last.dblclick()
    page.keyboard.type("1112")
    expect(page.locator("#list-end")).to_contain_text("end of the list")
    expect(page.locator("#toast")).to_contain_text("nothing was changed")
    wait_until_saved(page)
    assert labels() == "baaa"

    page.select_option("#label", '"b"')
    expect(page.locator("#count")).to_have_text("7 objects")
    page.keyboard.press("Control+z")
    expect(page.locator("#toast")).to_have_text("Undone: v3 now has no label.")
    expect(page.locator("#panel h2")).to_have_text("v3")
    page.click("#undo")
    page.keyboard.press("Control+Shift+Z")
    expect(page.locator("#toast")).to_have_text("Redone: v2 now has the label a.")
    wait_until_saved(page)
    assert labels() == "baa-"


def test_a_key_never_stays_on_an_object_that_is_outside_the_list(labels, page, view):
    view(UNLABELLED)
    page.keyboard.type("1s")
    expect(page.locator("#scope")).to_have_text("Like v1")
    page.keyboard.press("2")
    wait_until_saved(page)
    page.keyboard.press("Escape")
    expect(page.locator("#count")).to_have_text("2 objects")
    page.keyboard.type("z")
    expect(page.locator("#panel h2")).to_have_text("v1")
    page.keyboard.type("21")
    wait_until_saved(page)
    assert labels() in ("aba-", "ab-a")


@pytest.mark.failing_requests
def test_a_whole_list_and_an_undo_whose_edit_was_saved_unheard_reach_the_next_server(labels, page, view):
    viewer = view(UNLABELLED)
    page.route("**/api/edits/*", lambda route: (route.fetch(), route.abort()), times=1)
    page.route("**/api/edits/*", lambda route: route.abort() if labels() != "----" else route.fallback())
    page.keyboard.type("1z")
    expect(page.locator("#notice-unsaved")).to_be_visible()
    viewer.close()
    assert labels() == "a---"
    page.keyboard.type("a2")
    page.unroute_all()
    with skyembed.serve(port=viewer.port) as again:
        page.context.new_page().goto(again.url)
        wait_until_saved(page)
    assert labels() == "bbbb"


def test_an_idle_key_is_what_is_undone_and_an_undo_follows_a_renamed_class(labels, page, view):
    view(f"{IN_ORDER}&place=4")
    page.locator("#mark").focus()
    page.keyboard.type("21")
    wait_until_saved(page)
    store = skyembed.open()
    store.rename_class("a", "spiral")
    page.keyboard.press("z")
    expect(page.locator("#toast")).to_contain_text("had changed nothing")
    assert store.info()["labels"] == {"b": 7, "spiral": 5}
    page.keyboard.press("z")
    wait_until_saved(page)
    assert store.info()["labels"] == {"b": 6, "spiral": 6}


def test_removing_a_label_and_undoing_that_leaves_it_as_picked_or_as_fair_as_it_was(labels, page, view):
    view("sort=label_next&direction=up")
    expect(page.locator(".tile.current")).to_be_visible()
    picked = page.inner_text("#panel h2")
    page.keyboard.press("s")
    expect(page.locator("#scope")).to_be_visible()
    for key in ("1", "ArrowLeft", "2", "ArrowLeft", "x", "z", "Shift+Z", "z"):
        page.keyboard.press(key)
    wait_until_saved(page)
    assert picked_ids(locate_store()).to_list() == [picked]

    view("sort=label_doubt")
    for key in ("1", "ArrowLeft", "2", "ArrowLeft", "x", "z"):
        page.keyboard.press(key)
    wait_until_saved(page)
    assert picked_ids(locate_store()).to_list() == [picked]


def test_no_key_lands_on_the_old_list_while_a_lasso_is_on_its_way(labels, page, view, draw_lasso):
    view("map=1")
    expect(page.locator("#legend span")).to_have_count(2)
    held = []
    page.route("**/api/selections*", lambda route: held.append(route))
    draw_lasso()
    page.keyboard.type("a1")
    expect(page.locator("#toast")).to_contain_text("still loading")
    page.unroute("**/api/selections*")
    expect(page.locator("#scope")).to_have_text("Lasso")
    assert labels() == "----"
