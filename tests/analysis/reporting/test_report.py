import re
import shlex
import shutil
import zipfile
from html import unescape
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import cloud, clusters, picture, save, vector_store

import skyembed

MARKUP = "<img src=x onerror=alert(1)> $x_$"


def headings(page):
    return re.findall("<h2>(.*)</h2>", page)


def test_a_report_is_one_file_that_shows_a_wrong_label_and_a_copy_and_can_be_made_again(embed, shapes, run):
    save(shapes / "bar" / "<b>copy.png", picture("bar", 3))
    store = skyembed.open(embed(shapes))
    store.label(pl.DataFrame({"id": [f"ring/{n}" for n in range(24)]}), value=MARKUP)
    store.label(pl.DataFrame({"id": ["blob/1", "blob/2", "blob/3"]}), value="bar")
    head = skyembed.fit(c=0.01, columns="6.mean,6.core", splits=2)
    result = run("analyze", "report", "--json").json
    page = Path(result["out"]).read_text()
    assert headings(page) == [
        *("Data", "Scores", "Classes", "Confidence", "Rejection", "Layers and pools"),
        *("Most confident mistakes", "Map", "Most novel", "Duplicates", "Methods", "Reproducing it"),
    ]
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:", "#part"}
    assert {Path(name).stem for name in result["figures"]} == {
        *("confusion", "roc", "precision-recall", "reliability", "risk-coverage"),
        *("ood", "ood-energy", "layers", "map"),
    }
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in result["figures"])
    assert f"{head.metrics['accuracy']['mean']:.4f}" in page
    assert "labelled bar; called blob" in page
    assert "<img src=x" not in page
    assert "<b>copy" not in page
    assert MARKUP in unescape(page)
    assert "bar/<b>copy" in unescape(page.partition("<h2>Duplicates")[2])

    embedding, labelling, splitting, fitting, _ = (
        shlex.split(unescape(line), comments=True) for line in re.findall("<pre>(.*)</pre>", page)[1:]
    )
    assert "0 embedded, 73 reused" in run(*embedding).out
    zipfile.ZipFile(run("heads", "bundle", "probe", "--json").json["out"]).extractall()
    assert "0 new and 0 changed" in run(*labelling).out
    assert "0 side(s) new, 0 moved" in run(*splitting).out
    assert run(*fitting, "--json").json["metrics"] == head.metrics


def test_without_a_head_or_images_it_says_what_it_can(store, shapes, run):
    shutil.rmtree(shapes)
    done = run("analyze", "report", "--figures", "pdf", "--out", "out/page.html")
    assert "has no pictures" in done.err
    assert headings(Path("out/page.html").read_text()) == [*("Data", "Map", "Most novel", "Reproducing it")]
    assert Path("out/page-figures/map.pdf").read_bytes().startswith(b"%PDF")


def test_a_regressor_gets_its_own_figures():
    vector_store(x := cloud(200), z=x[:, 1] + np.random.default_rng(0).normal(0, 0.1, 200))
    skyembed.fit("regressor", label_column="z", splits=1)
    result = skyembed.report(skip="map,novelty,duplicates")
    assert [Path(name).stem for name in result.figures] == ["estimates-1", "ood"]
    page = Path(result).read_text()
    assert "R²" in page
    assert "learnt from the z of 200" in page
    assert "<dt>classes" not in page


@pytest.mark.parametrize("final", [False, True])
def test_the_classes_are_scored_on_every_held_out_object_and_beside_chance(final):
    head = skyembed.fit(store=clusters(sizes=(150, 50), apart=2), splits=3, final=final)
    page = Path(skyembed.report(skip="map,novelty,duplicates", figures="none")).read_text()
    tested = skyembed.open().splits().filter(side="test")["id"].n_unique()
    source = "out-of-fold predictions for 200" if final else f"the {tested} objects that are in the test set"
    assert page.count(source) >= 7
    assert re.search(r"<td>accuracy</td>.*<td>0\.7[4-6]\d</td></tr>", page)
    assert ("Vovk 2015" in page) == final
    if final:
        recall = (skyembed.predict(head).filter(label="b")["prediction"] == "b").mean()
        assert f"<td>b</td><td>50</td><td>{recall:.3f} (" in page


def test_out_of_distribution_objects_are_counted_and_mistakes_in_the_command_are_named(run):
    skyembed.fit(store=(store := clusters()), splits=1)
    strange = vector_store(cloud(20, axis=20, width=24) * 3, "strange")
    page = skyembed.report(store=store, ood_store=strange, figures="none", skip="map,novelty,duplicates")
    assert re.search(r"strange.store, \d+ of 20", Path(page).read_text())
    assert not Path("report-figures").exists()
    assert "ending in .html" in run("analyze", "report", "--store", store, "--out", "a.png", code=2).err
