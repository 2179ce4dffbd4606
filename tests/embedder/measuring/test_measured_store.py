"""What a store with measurements and several pictures of each object offers to every command."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from astropy.table import Table
from samples import write_survey

import skyembed
from skyembed import UserError


def test_measurements_are_exported_with_their_units(survey):
    skyembed.open(survey).export("all.ecsv")
    table = Table.read("all.ecsv")
    assert (table["img_flux_g"].unit, table["img_radius"].unit) == ("uJy", "arcsec")
    assert np.abs(table["img_mag_z"] - table["mag"]).max() < 0.15


def test_searches_filter_by_measurements_and_keep_them(survey):
    asked = {"where": "img_colour_u_g < 0 AND img_mag_z < 18", "keep": "img_radius,mag"}
    expected = skyembed.open(survey).objects().filter(pl.col("img_mag_z") < 18, label="bluer")
    for found in (
        skyembed.novelty(**asked),
        skyembed.rank(**asked),
        skyembed.similar("survey1", k=99, **asked),
    ):
        assert set(found["id"]) == set(expected["id"])
        assert found["img_radius"].is_between(0.8, 2.3).all()


def test_an_image_finds_itself(survey):
    nearest = skyembed.similar(image="survey/survey7.fits", k=1).row(0, named=True)
    assert (nearest["id"], nearest["distance"]) == ("survey7", pytest.approx(0, abs=1e-3))


def test_magnitudes_are_recovered_and_new_images_get_the_same_answers(survey):
    head = skyembed.fit("regressor", label_column="mag", splits=2)
    assert head.metrics["r2"]["mean"] > 0.95
    assert head.blocks["measurements"]["adds"]["r2"]["mean"] > 0.02
    stored = skyembed.predict(head, keep="img_mag_z").sort("id")
    fresh = skyembed.predict(head, dataset="survey", keep="img_mag_z").sort("id")
    np.testing.assert_allclose(fresh["prediction"], stored["prediction"], atol=0.02)
    np.testing.assert_allclose(fresh["img_mag_z"], stored["img_mag_z"], atol=1e-4)


def test_another_store_is_embedded_alike_and_merged(survey):
    write_survey("more", 6, seed=1)
    more = skyembed.embed("more", catalog="more.csv", like=survey)
    head = skyembed.fit(store=survey, splits=1)
    predicted = skyembed.predict(Path(head.path), store=more)
    assert predicted["prediction"].equals(predicted["label"])
    opened = skyembed.open(survey)
    opened.merge(more)
    assert opened.verify() == []
    assert (opened.objects()["img_mag_z"] - opened.objects()["mag"]).abs().lt(0.15).sum() == 126


def test_measuring_is_added_to_a_store_and_a_rerun_keeps_it(store, run):
    run("embed", "run", "--measure")
    assert run("embed", "run", "--json").json["embedded"] == 0
    assert skyembed.open(store).objects()["img_flux_red"].null_count() == 0
    assert "measurements" in skyembed.fit(splits=1).blocks


def test_an_unknown_measurement_is_refused_with_the_known_ones(survey):
    with pytest.raises(UserError, match="img_radius"):
        skyembed.novelty(where="img_radios > 1")


@pytest.mark.parametrize(
    "line",
    [
        "heads fit mlp --splits 1 --hidden 8",
        "heads fit knn --splits 1",
        "heads fit probe --splits 1 --harden --copies 1 --columns 2.core",
        "heads sweep --splits 1 --kinds probe,knn --inputs mag",
        "heads auto --target 0.5",
    ],
)
def test_every_kind_of_head_fits_and_predicts(survey, run, line):
    fitted = run(*line.split(), "--json").json
    assert fitted["metrics"]["accuracy"]["mean"] > 0.9
    assert run("heads", "predict", fitted["head"], "--json").json["objects"] == 120


def test_a_head_with_every_kind_of_input_is_examined(survey, run):
    assert "Each block of inputs" in run("heads", "fit", "probe", "--splits", 1, "--inputs", "mag,field").out
    assert skyembed.stress("probe", only="jpeg")["accuracy"][0] == 1
    assert len(skyembed.explain("probe", top=2, out="heat.png")) == 2
    skyembed.report("probe", figures="none", skip="map,duplicates")
    assert "accuracy added" in Path("report.html").read_text()
