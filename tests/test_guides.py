"""Each guide is run as it is written."""

import ast
import re
import shlex
from pathlib import Path

import polars as pl
import pytest
from astropy.table import Table
from mock_services import targets
from PIL import Image

import skyembed

ROOT = Path(__file__).parents[1]


@pytest.fixture
def follow(run, monkeypatch, capsys):
    """Gives what the commands printed, and the value that each Python block ends in."""

    def call(name):
        printed, shown, names = "", [], {}
        text = (ROOT / "docs" / "guides" / f"{name}.md").read_text()
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                *body, last = ast.parse(block).body
                exec(ast.unparse(body), names)
                shown.append(eval(ast.unparse(last), names))
                printed += capsys.readouterr().out
                continue
            for command, *arguments in map(shlex.split, block.replace("\\\n", "").splitlines()):
                if command == "export":
                    monkeypatch.setenv(*arguments[0].split("="))
                else:
                    printed += run(command, *arguments).out
        return printed, shown

    return call


@pytest.mark.slow
def test_classify_galaxies(demo, follow):
    assert "The target is met" in follow("classify-galaxies")[0]
    assert len(Table.read("galaxies.fits")) == 360
    assert pl.read_csv("spirals.csv")["prediction"][0] == "spiral"
    assert "Most confident mistakes" in Path("report.html").read_text()


@pytest.mark.slow
def test_estimate_redshifts(follow):
    assert "r2 added" in follow("estimate-redshifts")[0]
    table = Table.read("redshifts.fits")
    assert table["redshift"].mask.sum() == 60
    assert -0.1 < table["prediction"].min() < table["prediction"].max() < 1.2
    assert abs(table["prediction"] - table["redshift"]).mean() < 0.06


@pytest.mark.slow
def test_find_oddities(demo, follow):
    assert follow("find-oddities")[0].partition("Wrote oddities.png")[0].count("oddity_") >= 4
    assert pl.read_csv("ranked.csv")["id"][0] == "oddity_ring"
    assert all(Image.open(f"{name}.png").width > 900 for name in ("oddities", "next", "rings"))


@pytest.mark.slow
def test_start_from_positions(follow, sky, monkeypatch):
    monkeypatch.setattr("embedder.sources.services.legacy._URL", sky.url)
    catalog = targets(42, label=["round", "long"] * 20 + [None, None])
    catalog.with_columns(dec=pl.Series([0.0] * 41 + [-80])).write_csv("targets.csv")
    printed = follow("start-from-positions")[0]
    assert "To fetch:" in printed
    assert "t41: is outside the survey" in printed
    assert Table.read("classes.fits")["prediction"][40] == "round"
    assert all(Image.open(f"{name}.png").width > 900 for name in ("sheet", "like"))


@pytest.mark.slow
def test_understand_uncertainty(demo, follow):
    follow("understand-uncertainty")
    doubts = pl.read_csv("doubts.csv")
    assert doubts["error_risk"].is_sorted(descending=True)
    assert doubts["u_data"].count() == 360
    assert all(Image.open(f"{name}.png").width > 500 for name in ("curves", "explain"))


@pytest.mark.slow
def test_run_on_a_cluster(follow):
    printed = follow("run-on-a-cluster")[0]
    assert "resnet18: 360 done" in printed
    assert "The store is sound" in printed
    assert "--nodes=2" in Path("skyembed.sbatch").read_text()


@pytest.mark.slow
def test_use_a_notebook(demo, follow):
    store, head, least_sure, noise, viewer, _ = follow("use-a-notebook")[1]
    assert "<td>lens</td><td>100</td>" in store._repr_html_()
    assert f"<td>accuracy</td><td>{head.metrics['accuracy']['mean']:.4f}" in head._repr_html_()
    assert least_sure["confidence"].max() < 0.8
    assert (head._repr_html_().count("<img"), least_sure._repr_html_().count("<img")) == (2, 5)
    assert noise["rejected"].all()
    assert viewer.url in viewer._repr_html_()


@pytest.mark.slow
def test_find_lenses(follow):
    printed = follow("find-lenses")[0]
    matrix = printed.partition("auc, by test set\n")[2].splitlines()[1:4]
    assert [row.split()[0] for row in matrix] == ["demo.store", "demo-blurred.store", "demo.store"]
    assert all(float(score) > 0.6 for row in matrix for score in row.split()[-2:])
    assert float(re.search(r"Recall: ([\d.]+)% of 100", printed)[1]) > 20
    assert Image.open("cost.png").width > 500
    candidates = Table.read("candidates.fits")
    assert len(candidates) == 20
    assert list(candidates["p_lens"]) == sorted(candidates["p_lens"], reverse=True)
    assert all(149 < ra < 151 for ra in candidates["ra"])
    assert Image.open("candidates.png").width > 900
    assert pl.read_csv("selection.csv").select("members", "completeness").row(0) == (100, 0.5)


@pytest.mark.slow
def test_publish_a_catalogue(demo, follow):
    assert "1 object(s) are disputed" in follow("publish-a-catalogue")[0]
    catalogue = Table.read("catalogue.fits")
    assert (catalogue["split"] == "out-of-fold").sum() == 301
    assert "--final" in catalogue.meta["COMMANDS"]
    assert len(Table.read("cds/catalogue.dat", readme="cds/ReadMe", format="ascii.cds")) == 360
    assert Table.read("selection.ecsv")["completeness"][0] == 0.9
    assert "Oquab et al. 2024" in Path("report.html").read_text()
    assert all(Image.open(f"{name}.png").width > 900 for name in ("doubts", "selection"))
    assert Path("bundle.zip").stat().st_size < 50_000


def test_markup_stays_text_in_a_notebook(embed, shapes):
    (shapes / "bar" / "<i>.png").touch()
    embedded = embed(shapes, pools="core")
    store = skyembed.open(embedded)
    labelled = store.label(pl.DataFrame({"id": ["<i>x", *(f"ring/{n}" for n in range(24))]}), value="<i>")
    page = skyembed.report(
        head := skyembed.fit(splits=1), skip="layers,map,novelty,duplicates", figures="none"
    )
    for result in (embedded, store, labelled, head, page):
        assert "<i>" not in (html := result._repr_html_())
        assert "lt;i&" in html


def test_every_link_in_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles], (
                    page,
                    anchor,
                )
