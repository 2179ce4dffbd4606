import io
import re
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
from PIL import Image
from samples import cloud, clusters, vector_store

import skyembed
from analysis.viewer import discovering
from store.disk.files import append_part
from store.disk.layout import locate_store
from store.objects.labels import picked_ids
from store.objects.sides import splits_folder


def change(name, value, **more):
    return {"changes": [{"id": name, "value": value}], **more}


def test_nothing_is_served_without_the_token(served):
    client = served(store=clusters())
    assert client.address.startswith("http://127.0.0.1:")
    for path in (
        "/",
        "/static/main.js",
        "/api/state",
        "/api/picture?id=data0",
        "/api/state?token=é",
        "/docs",
    ):
        assert httpx.get(client.address + path, trust_env=False).status_code == 403
    refused = httpx.post(f"{client.address}/api/edits/label", json=change("data0", "x"), trust_env=False)
    assert refused.status_code == 403
    assert "x" not in skyembed.open().info()["labels"]


def test_a_port_that_is_taken_is_named(run):
    clusters()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in run("analyze", "serve", "--port", taken.getsockname()[1], code=2).err


def test_pictures_come_by_id_only_and_a_missing_one_says_why(store, shapes, served):
    client = served()
    assert Image.open(io.BytesIO(client.get("picture", params={"id": "bar/0"}).content)).size == (224, 224)
    for path in (str(shapes / "bar" / "0.png"), "../shapes/bar/0", "bar/0.png"):
        assert "no object" in client.ask("picture", id=path, code=400)["detail"]
    (shapes / "bar" / "1.png").write_bytes(b"")
    assert "empty" in client.get("picture", params={"id": "bar/1"}).text
    shutil.rmtree(shapes)
    assert "There is no folder" in served().get("picture", params={"id": "bar/2"}).text


def test_an_image_finds_itself_and_a_bad_or_huge_one_is_refused(store, shapes, served):
    client = served()

    def dropped(name, content):
        return client.post("search", params={"name": name}, content=content)

    assert dropped("../../x.PNG", (shapes / "ring" / "4.png").read_bytes()).json()["ids"][0] == "ring/4"
    assert "x.png" in dropped("x.png", b"text").json()["detail"]
    assert "not a picture" in dropped("x.exe", b"text").json()["detail"]
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as raw:
        request = f"POST /api/search?{client.params}&name=a.png HTTP/1.1\r\nHost: a\r\n"
        raw.sendall(f"{request}Content-Length: 64000001\r\n\r\n".encode())
        assert b" 413 " in raw.recv(4096)


def test_lists_are_sorted_and_filtered_as_the_commands_have_it(served):
    clusters(apart=2, z=np.arange(300) / 100, ra=np.linspace(10, 11, 300), dec=np.zeros(300))
    predicted = skyembed.predict(skyembed.fit(splits=1))
    client = served()
    assert client.finished("head")["state"] == "done"
    unsure = predicted.filter(pl.col("confidence") <= 0.7, prediction="b")
    found = client.ids(sort="confidence", descending=False, high=0.7, equal={"prediction": "b"})
    assert found == unsure.sort("confidence")["id"].to_list()
    assert sorted(client.ids(where="z >= 2.98 AND label = 'c'")) == ["data298", "data299"]
    client.run("novelty")
    assert client.ids(sort="novelty")[:5] == skyembed.novelty()["id"].head(5).to_list()
    near = [one["id"] for one in client.ask("neighbours", id="data7", count=5)["objects"]]
    assert near == skyembed.similar("data7", k=5)["id"].to_list()
    assert client.ask("search", text="00:44:00 +00:00:01")["ids"][0] == "data299"
    assert len(client.ask("search", text="DATA29")["ids"]) == 11
    Path("secret.csv").write_text("id\ndata1\n")
    for where in ("id IN (SELECT id FROM read_csv('secret.csv'))", "z >", "nothing = 1"):
        client.ask("views", {"where": where}, code=400)


def test_a_download_holds_the_whole_list_and_no_formula(served):
    clusters()
    client = served()
    client.ask("edits/label", change("data5", "=1+1"))
    view = client.ask("views", {"where": "label != 'b'"})["view"]
    table = pl.read_csv(client.get(f"views/{view}/catalogue").content)
    assert len(table) == 200
    assert table.filter(id="data5")["label"].item() == "'=1+1"


def test_two_tabs_and_two_viewers_lose_nothing_and_an_undo_spares_the_others_label(served):
    vector_store(cloud(60))
    one, two = served(), served()
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda n: (one, two)[n % 2].ask("edits/label", change(f"v{n}", "ab"[n % 2])), range(40))
        )
    assert skyembed.open().info()["labels"] == dict(one.ask("state")["labels"]) == {"a": 20, "b": 20}
    two.ask("edits/label", change("v0", "B "))
    undo = [{"id": name, "value": None, "expected": "a"} for name in ("v0", "v2")]
    assert [own["id"] for own in one.ask("edits/label", {"changes": undo, "undo": True})["changes"]] == ["v2"]
    assert skyembed.open().objects()["label"].head(3).to_list() == ["b", "b", None]
    one.ask("edits/label", change("nobody", "a"), code=400)
    one.ask("edits/mark", change("v1", "a"), code=400)


def test_labels_that_a_head_asked_for_are_never_tested_on(served):
    vector_store(np.vstack([cloud(60) + 8, cloud(60, 1) - 8]))
    client = served()
    assert "two classes with 3 labels" in client.run("refit")["message"]
    first = [{"id": f"v{n}", "value": "ab"[n // 60]} for n in (*range(5), *range(60, 65))]
    client.ask("edits/label", {"changes": first})
    assert "100% right" in client.run("refit")["message"]
    view = client.ask("views", {"equal": {"label": None, "prediction": "a"}})["view"]
    assert len(client.ask("edits/label", {"view": view, "value": "a"})["changes"]) == 55
    client.run("refit")
    assert set(skyembed.predict("viewer")[5:60]["split"]) == {"train"}


def test_the_map_is_a_sample_that_keeps_kinds_apart(served, monkeypatch):
    monkeypatch.setattr(discovering, "_MOST_POINTS", 200)
    monkeypatch.setattr("analysis.search.projection._LANDMARKS", 90)
    client = served(store=clusters(apart=12))
    client.run("map")
    drawn = client.ask("map")
    assert (len(drawn["ids"]), drawn["total"]) == (200, 300)
    points, kinds = np.array([drawn["x"], drawn["y"]]).T, np.array([int(i[4:]) // 100 for i in drawn["ids"]])
    centres = np.array([points[kinds == kind].mean(axis=0) for kind in range(3)])
    assert (
        np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1) == kinds
    ).mean() == pytest.approx(1)


def test_labels_reach_the_store_after_the_program_has_changed_its_folder(store, served, monkeypatch, shapes):
    client = served(store=store.name)
    monkeypatch.chdir(shapes)
    client.ask("edits/label", {"changes": [{"id": "bar/0", "value": "new"}]})
    monkeypatch.chdir(shapes.parent)
    assert skyembed.open(store).info()["labels"]["new"] == 1


def test_the_head_is_shown_as_stale_once_a_label_changes(served):
    skyembed.fit(store=clusters(), splits=1)
    client = served(head="probe")
    client.finished("head")
    assert client.ask("state")["stale"] is None
    client.ask("edits/label", change("data0", "b"))
    assert "since probe was fitted" in client.ask("state")["stale"]


def test_each_grader_sees_and_changes_only_their_own_grades(served):
    store = skyembed.open(clusters())
    skyembed.fit(splits=1)
    store.label(pl.DataFrame({"id": ["data0"], "label": ["Lens"]}), grader="ann")
    ann, bob = served(grader="Ann"), served(grader="bob")
    assert (bob.ask("state")["labels"], bob.ask("state")["head"]) == ([], None)
    bob.ask("edits/label", {"changes": [{"id": "data0", "value": "ring"}, {"id": "data1", "value": "lens"}]})
    ann.ask("edits/label", change("data2", "ring"))
    assert ann.ask("object", id="data0")["values"]["label"] == "Lens"
    assert store.info()["labels"] == dict(served().ask("state")["labels"]) == dict.fromkeys("abc", 100)
    table = store.consensus(dry_run=True).table.sort("id")
    assert table.select("grade_ann", "grade_bob").rows() == [("Lens", "ring"), (None, "Lens"), ("ring", None)]


def test_the_viewer_shows_the_reports_mistakes_and_lists_doubtful_labels(served):
    store = skyembed.open(clusters(apart=5))
    planted = store.objects().filter(label="a").head(8).select("id", label=pl.lit("b"))
    store.label(planted)
    skyembed.fit("knn", k=1)
    page = Path(skyembed.report(skip="layers,map,novelty,duplicates", figures="none")).read_text()
    mistakes = re.findall(r"<b>(\w+)</b><br>labelled \w; called (\w)", page)
    client = served()
    client.finished("head")
    assert len(mistakes) > 3
    assert [(name, client.ask("object", id=name)["scores"]["prediction"]) for name, _ in mistakes] == mistakes

    client.run("audit")
    doubts = client.ask("views", {"sort": "label_doubt"})["objects"][:8]
    assert {(one["id"], one["suggested"]) for one in doubts} == {(name, "a") for name in planted["id"]}


def test_a_search_takes_file_names_and_j_names(embed, shapes, served):
    files = [str(path.relative_to(shapes)) for path in sorted(shapes.rglob("*.png"))]
    names = [f"g{number}" for number in range(72)]
    embed(
        shapes, catalog=pl.DataFrame({"id": names, "file": files, "ra": 150 + np.arange(72) / 4, "dec": -0.5})
    )
    client = served()
    for text in (
        files[30],
        str(shapes / files[30]),
        files[30].upper(),
        "SDSS J103000.00-003000.0",
        "J1030−0030",
        "2MASS J10300012-0030001",
    ):
        assert client.ask("search", text=text)["ids"][0] == "g30", text
    assert "No id or file" in client.ask("search", text="J2530+0000", code=400)["detail"]


def test_an_undo_brings_back_a_marks_grade_and_a_picked_labels_origin(served):
    vector_store(cloud(30))
    skyembed.rank(grade={"v0": 4})
    client = served()
    client.ask("edits/label", change("v0", "a", asked=True))
    for column, value in (("mark", False), ("label", None)):
        [made] = client.ask(f"edits/{column}", change("v0", value))["changes"]
        back = {"id": "v0", "value": made["before"], "expected": value, "detail": made["detail_before"]}
        client.ask(f"edits/{column}", {"changes": [back]})
    assert skyembed.rank().filter(id="v0")["grade"].item() == 4
    assert picked_ids(locate_store()).to_list() == ["v0"]


def test_objects_that_an_undone_edit_kept_from_the_test_sets_are_let_back_in_once(served):
    store = skyembed.open(vector_store(np.vstack([cloud(60) + 8, cloud(60, 1) - 8])))
    truth = pl.DataFrame({"id": [f"v{n}" for n in range(120)], "label": ["a"] * 60 + ["b"] * 60})
    client = served()
    for value in ("a", None):
        changes = [{"id": name, "value": value} for name in truth["id"][:50]]
        client.ask("edits/label", {"changes": changes, "asked": value is not None})
    store.label(truth)
    # These are the sides that the first release saved for them.
    barred = truth[:50].select("id", split=pl.lit(0, pl.Int32), side=pl.lit("train"))
    append_part(splits_folder(locate_store()), barred)

    sides = [skyembed.predict(skyembed.fit(c=1, splits=1))["split"] for _ in range(2)]
    assert (sides[0][:50] == "test").sum() >= 5
    assert sides[0].equals(sides[1])


def test_a_fit_on_nothing_but_picked_objects_says_what_to_label(served):
    vector_store(cloud(30))
    client = served()
    client.ask(
        "edits/label", {"changes": [{"id": f"v{n}", "value": "ab"[n % 2]} for n in range(20)], "asked": True}
    )
    assert "nothing to test a probe on" in client.run("refit")["message"]


def test_a_class_keeps_its_key_when_its_renaming_is_undone_and_takes_the_labels_spelling(served):
    store = skyembed.open(clusters())
    client = served()
    client.ask("classes", {"new": "Lens"})
    client.ask("classes", {"new": "N/A"}, code=400)
    client.ask("classes", {"old": "a"}, code=400)
    store.undo(store.rename_class("a", "z")["edit"])
    store.label(pl.DataFrame({"id": ["data0"], "label": ["lens"]}))
    assert client.ask("state")["keys"] == ["a", "b", "c", "lens"]


def test_a_catalogues_own_cluster_and_a_long_lists_labels_are_left_alone(served):
    clusters(cluster=[1656] * 20 + [0] * 280)
    client = served()
    client.run("cluster")
    assert len(client.ids(where="cluster = 1656")) == 20
    assert client.ask("state")["cluster_column"] == "cluster_found"
    view = client.ask("views", {})["view"]
    reply = client.ask("edits/label", {"view": view, "value": "a", "replace": False})
    assert (len(reply["changes"]), len(reply["conflicts"])) == (0, 200)


def test_rows_that_are_chosen_over_samp_are_the_objects_that_were_sent(store, topcat, served):
    client = served()

    def chosen_after(*rows):
        before = client.ask("state")["samp"]["chosen"]
        topcat.choose(*rows)
        for _ in range(600):
            if (chosen := client.ask("state")["samp"]["chosen"]) != before:
                return chosen
            time.sleep(0.05)
        pytest.fail("The viewer did not follow.")

    view = client.ask("views", {"ids": ["ring/3", "bar/1", "blob/2"]})["view"]
    assert client.ask(f"views/{view}/send", {}) == {"programs": ["topcat"]}
    assert list(topcat.loaded[0]["table"]["label"]) == ["ring", "bar", "blob"]
    topcat.choose(0, table_id="../../another-program")
    assert chosen_after(1)["id"] == "bar/1"
    skyembed.send(pl.DataFrame({"id": ["blob/9", "unknown", "ring/0"]}))
    assert client.ask(f"selections/{chosen_after(2, 1, 0, 99)['selection']}")["ids"] == ["ring/0", "blob/9"]
