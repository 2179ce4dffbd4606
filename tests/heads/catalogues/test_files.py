"""A catalogue's file explains its columns, and says how it was made."""

import hashlib
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from astropy.io import ascii, fits, votable
from astropy.table import Table

import skyembed
from store.disk import astropy_writers
from store.disk.tables import write_table


def described_store():
    """Make a store from a VOTable that has units and UCDs, with the heads probe and regressor."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 6))
    table = Table(
        {
            "id": [f"é {n}" for n in range(200)],
            "ra": rng.uniform(0, 360, 200),
            "dec": rng.uniform(-90, 90, 200),
        }
    )
    table["label"] = np.where(x[:, 0] > 0, "it's a lens", "other")
    table["flux"] = np.ma.array(x[:, 1], mask=np.arange(200) < 5)
    table["flux"].unit = "mJy"
    table[
        "flux"
    ].description = "Peak flux, as measured in the images of the survey at a frequency of 1400 MHz"
    table["flux"].meta["ucd"] = "phot.flux.density;em.radio"
    table["confidence"] = np.arange(200)
    table.write("objects.vot", format="votable")
    skyembed.import_vectors(x, catalog="objects.vot", store="s.store", model="my-model")
    skyembed.fit(splits=1, final=True)
    skyembed.fit("regressor", label_column="flux", splits=1)


def read_back(name):
    """Return each column's description, unit and UCD, and the provenance, as other programs find them."""
    if name.endswith(".fits"):
        header = fits.getheader(name, 1)
        columns = {
            header[f"TTYPE{n}"]: tuple(header.get(f"{key}{n}") for key in ("TCOMM", "TUNIT", "TUCD"))
            for n in range(1, header["TFIELDS"] + 1)
        }
        return columns, {key.lower(): value for key, value in header.items()}
    table = Table.read(name, **({"use_names_over_ids": True} if name.endswith(".vot") else {}))
    columns = {
        c.name: (c.description and " ".join(c.description.split()), c.unit and str(c.unit), c.meta.get("ucd"))
        for c in table.itercols()
    }
    if name.endswith(".vot"):
        return columns, {info.name: info.value for info in votable.parse_single_table(name).infos}
    return columns, table.meta


@pytest.mark.parametrize("suffix", ["fits", "vot", "ecsv", "parquet"])
def test_every_column_is_described_and_the_provenance_is_there(copy_of, suffix):
    copy_of("described", described_store)
    out = f"out.{suffix}"
    skyembed.predict("probe", keep="flux,confidence", out=out)
    columns, provenance = read_back(out)
    assert all(description for description, _, _ in columns.values())
    assert all(votable.ucd.check_ucd(ucd, check_controlled_vocabulary=True) for _, _, ucd in columns.values())
    assert columns["ra"][1:] == ("deg", "pos.eq.ra;meta.main")
    assert columns["flux"][0].startswith("Peak flux")
    assert columns["flux"][1:] == ("mJy", "phot.flux.density;em.radio")
    assert columns["p_other"][2] == columns["confidence"][2] == "stat.probability"
    assert columns["confidence_catalog"] == ("The catalogue's column confidence", None, None)

    assert provenance["creator"].startswith("skyembed ")
    *_, fitting, predicting = json.loads(provenance["commands"])
    assert "--final" in fitting
    assert predicting == f"heads predict probe --keep flux,confidence --out {out}"
    assert provenance["weights"] == "my-model"
    assert "recipe" in json.loads(provenance["recipe"]).popitem()[1]
    assert json.loads(provenance["scores"])["auc"]["mean"] == skyembed.list_heads()[0]["metrics"]["auc"]
    lines = sorted(
        f"{row['id']},{row['label']}\n".replace(",", "\0") for row in skyembed.open().objects().to_dicts()
    )
    assert provenance["labels"] == hashlib.sha256("".join(lines).replace("\0", ",").encode()).hexdigest()

    skyembed.predict("regressor", out=out)
    columns, _ = read_back(out)
    assert columns["prediction"][1:] == ("mJy", "phot.flux.density;em.radio")
    assert "90% prediction interval for flux" in columns["prediction_low"][0]

    skyembed.import_vectors(np.ones((200, 2)), catalog=out, store="again.store")
    skyembed.open("again.store").export("again.vot")
    assert read_back("again.vot")[0]["flux"][1:] == ("mJy", "phot.flux.density;em.radio")


def test_no_result_of_any_command_is_called_a_column_of_the_catalogue(copy_of):
    copy_of("described", described_store)
    store = skyembed.open()
    store.label(pl.DataFrame({"id": ["é 1"], "label": ["other"]}), grader="ann")
    for write in (
        skyembed.novelty,
        skyembed.rank,
        skyembed.duplicates,
        skyembed.audit,
        store.splits,
        store.consensus,
    ):
        write(out="out.ecsv")
        columns, provenance = read_back("out.ecsv")
        assert [name for name, (text, _, _) in columns.items() if "catalogue's column" in text] == []
        assert "creator" in provenance


def test_the_cds_readme_describes_its_data_file(copy_of, run):
    copy_of("described", described_store)
    run(
        "heads",
        "predict",
        "probe",
        "--keep",
        "flux",
        "--prior",
        "other=1e-9",
        "--out",
        "lenses.parquet",
        "--readme",
        "cds/ReadMe",
    )
    expected = pl.read_parquet("lenses.parquet")
    table = ascii.read("cds/lenses.dat", readme="cds/ReadMe", format="cds")
    assert len(table.columns) == expected.width
    assert str(table["flux"].unit) == "mJy"
    assert table["flux"].mask.sum() == 5
    assert table["id"][3] == "\\xe9 3"
    np.testing.assert_allclose(table["p_other"], expected["p_other"], rtol=1e-6)
    np.testing.assert_allclose(table["DEdeg"], expected["dec"], atol=1e-7)
    assert max(map(len, Path("cds/ReadMe").read_text("ascii").splitlines())) <= 80
    assert "--out" in run("heads", "predict", "probe", "--readme", "ReadMe", code=2).err


@pytest.mark.parametrize("suffix", ["vot", "ecsv"])
def test_a_table_that_is_written_in_blocks_reads_as_one(monkeypatch, suffix):
    monkeypatch.setattr(astropy_writers, "_ROWS_PER_BLOCK", 2)
    table = pl.DataFrame(
        {"id": ["a", "b", "#c", "<TABLEDATA> é", "e"], "n": [1, 2, None, 4, 5], "x": [None, 1.5, 2, 3, 4]},
        strict=False,
    )
    back = Table.read(write_table(table, f"out.{suffix}").path)
    assert {name: back[name].tolist() for name in back.colnames} == table.to_dict(as_series=False)
