"""Tables in every format that is read or written, with their masks, units and descriptions."""

import bz2
import datetime
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from samples import cloud, picture

import skyembed
from skyembed import UserError
from store.disk.tables import write_table
from store.objects.catalogs.catalog import read_catalog
from store.objects.catalogs.columns import ColumnNames

EXPECTED = [("a", 150.0, -30.0, "1"), ("b", 15.0, 45.0, "0"), ("c", 210.0, 0.0, None)]


def read(table, **wanted):
    return read_catalog(table, ColumnNames(**wanted)).table


def astropy_table():
    """Return `EXPECTED` with RA in hours, Dec in radians, a masked label, and a described flux."""
    table = Table({"id": list("abc"), "ra": [10.0, 1, 14], "dec": np.radians([-30, 45, 0])})
    table["ra"].unit = "h"
    table["dec"].unit = "rad"
    table["label"] = MaskedColumn([1, 0, 0], mask=[False, False, True])
    table["flux"] = MaskedColumn([1.5, 2, 0], mask=[False, False, True], unit="mJy", description="Peak flux")
    return table


def assert_is_expected(table):
    assert table.select("id", "ra", "dec", "label").rows() == [pytest.approx(row) for row in EXPECTED]


@pytest.mark.parametrize(
    "format", ["fits", "votable", "parquet", "ascii.ecsv", "ascii.ipac", "ascii.mrt", "hdf5"]
)
def test_masks_and_units_are_followed_whatever_the_file_is_called(format):
    options = {"path": "table", "serialize_meta": True} if format == "hdf5" else {}
    astropy_table().write("saved", format=format, **options)
    Path("table.cat").write_bytes(bz2.compress(Path("saved").read_bytes()))
    for name in (shutil.copy("saved", "table.csv"), "table.cat"):
        catalog = read_catalog(name, ColumnNames())
        assert_is_expected(catalog.table)
        assert catalog.table["flux"].fill_nan(None).to_list() == [1.5, 2, None]
        assert catalog.descriptions["flux"]["unit"] == "mJy"


@pytest.mark.parametrize("suffix", ["fits", "vot", "ecsv", "parquet"])
def test_units_and_descriptions_reach_every_output(suffix):
    astropy_table()["id", "ra", "dec", "flux"].write("in.vot", format="votable")
    store = skyembed.import_vectors(cloud(3), catalog="in.vot")
    skyembed.open(store).label(pl.DataFrame({"id": list("abc")}), value="x")
    skyembed.open(store).export(f"all.{suffix}")
    skyembed.similar("a", keep="flux", out=f"similar.{suffix}")
    for name in (f"all.{suffix}", f"similar.{suffix}"):
        assert read_catalog(name, ColumnNames()).descriptions["flux"] == {
            "unit": "mJy",
            "description": "Peak flux",
        }
    table = Table.read(f"similar.{suffix}")
    assert (table["flux"].unit, table["ra"].unit) == (units.mJy, units.deg)


def test_the_objects_of_every_chip_of_an_ldac_file_are_read():
    header = fits.BinTableHDU(Table({"Field Header Card": ["SIMPLE"]}), name="LDAC_IMHEAD")
    chips = [Table({"ALPHA_J2000": [ra], "DELTA_J2000": [2.0]}) for ra in (10.0, 20.0)]
    hdus = [hdu for chip in chips for hdu in (header.copy(), fits.BinTableHDU(chip, name="LDAC_OBJECTS"))]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto("chips.cat")
    assert read("chips.cat").rows() == [(10, 2), (20, 2)]


def test_a_parquet_file_whose_units_are_in_a_votable_header():
    table = Table({"id": ["a"], "ra": [np.pi], "dec": [3.5]}, units={"ra": "rad"})
    table.write("t.parquet", format="parquet.votable", metadata={name: {} for name in table.colnames})
    assert read("t.parquet").rows() == [("a", 180, 3.5)]


def test_sextractors_text():
    Path("t.cat").write_text(
        "#   1 NUMBER       Count\n#   2 ALPHA_J2000  RA  [deg]\n#   3 DELTA_J2000  Dec  [deg]\n"
        "#   4 FLUX_AUTO    Flux  [count]\n1 10.5 -2.25 7\n"
    )
    assert read("t.cat").rows() == [(10.5, -2.25, 1, 7)]


def test_a_cds_table_with_its_readme_and_its_position_in_parts():
    rule = "-" * 80
    columns = ["1- 2 A2 --- Name", "4- 5 I2 h RAh", "7- 8 I2 min RAm", "10-13 F4.1 s RAs", "15 A1 --- DE-"]
    columns += ["16-17 I2 deg DEd", "19-20 I2 arcmin DEm", "22-23 I2 arcsec DEs"]
    header = [
        "Byte-by-byte Description of file: table1.dat",
        rule,
        " Bytes Format Units Label Explanations",
        rule,
    ]
    Path("ReadMe").write_text("\n".join([*header, *(f"  {line}  Text" for line in columns), rule, ""]))
    Path("table1.dat").write_text("M1 10 01 00.0 -00 30 00\n")
    assert read("table1.dat").select("id", "ra", "dec").rows() == [("M1", 150.25, -0.5)]


def test_a_spreadsheet_with_notes_a_title_and_a_total(caplog):
    book = openpyxl.Workbook()
    book.active.append(["Graded in the spring"])
    sheet = book.create_sheet("Objects")
    for row in (
        ["My galaxies"],
        [],
        ["ID", "RA", "Dec", "Class"],
        ["a", datetime.time(10), -30, 1],
        ["b", 15, datetime.timedelta(hours=45), 0.0],
        ["c", 210, 0, None],
        ["Total", None, None, 1],
    ):
        sheet.append(row)
    book.save("t.xlsx")
    assert_is_expected(read("t.xlsx"))
    assert 'only "Objects" is read' in caplog.text

    sheet.append([587739505552785605, 1, 1, 1])
    book.save("t.xlsx")
    with pytest.raises(UserError, match=r"Row 8 of t\.xlsx .* has been rounded"):
        read("t.xlsx")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_accents_survive_each_encoding(encoding):
    Path("t.csv").write_bytes("id,label\nMüller 5°,barrée\n".encode(encoding))
    assert read("t.csv").rows() == [("Müller 5°", "barrée")]


def test_what_r_writes():
    Path("t.txt").write_text('"id" "z" "label"\n"1" "a" NA "x"\n"2" "b" 0.5 NA\n')
    assert read("t.txt").select("id", "z", "label").rows() == [("a", None, "x"), ("b", 0.5, None)]


def test_a_repeated_column_gets_a_suffix():
    Path("t.csv").write_text("objid,z,z,objid,z_2\na,17.2,0.03,a,1\n")
    assert read("t.csv").select("id", "z", "z_3", "z_2").rows() == [("a", 17.2, 0.03, 1)]


def test_an_object_is_not_taken_for_units_or_a_total():
    Path("t.csv").write_text("aperture,id,z\ntotal,m,s\nmean,b,1\n")
    assert read("t.csv")["id"].to_list() == ["m", "b"]


def test_a_unit_at_the_end_of_a_name():
    table = read(pl.DataFrame({"ra_hr": [10.0], "dec_rad": [np.pi / 4]}), ra="ra_hr", dec="dec_rad")
    assert table.rows() == [pytest.approx((150, 45))]


def test_a_letter_at_the_end_of_a_name_is_no_unit():
    assert read(pl.DataFrame({"ra_h": [12.5], "dec_h": [-2.0]}), ra="ra_h", dec="dec_h").rows() == [
        (12.5, -2)
    ]


def test_hdf5_without_metadata_keeps_its_masks():
    astropy_table()["id", "label"].write("t.h5", path="table")
    assert read("t.h5").rows() == [("a", "1"), ("b", "0"), ("c", None)]


@pytest.mark.parametrize("format", ["html", "latex"])
def test_tables_for_papers_and_pages(format):
    Table({"id": ["007", "8"], "flux": [1.5, 2] * units.mJy, "ra": [1, 2] * units.deg, "dec": [3, 4]}).write(
        "t", format=format
    )
    assert read("t").select("id", "flux", "ra").rows() == [("007", 1.5, 1), ("8", 2, 2)]


def test_bytes_from_python_are_text(embed):
    frame = pd.DataFrame({"label": [b"x", None]}, index=pd.Index([b"NGC1", b"NGC2"], name="name"))
    assert read(frame).select("id", "label").rows() == [("NGC1", "x"), ("NGC2", None)]
    embed([picture(seed=0), picture(seed=1)], ids=np.array([b"NGC1", b"NGC2"]), labels=[b"x", np.nan])
    assert skyembed.open().objects().select("id", "label").rows() == [("NGC1", "x"), ("NGC2", None)]
    assert skyembed.similar(b"NGC1")["id"].to_list() == ["NGC2"]


@pytest.mark.parametrize("ids", [[5.877395055527856e17], np.float32([123456789]), pd.Series([5.8e17])])
def test_ids_that_floats_have_rounded_are_refused(embed, ids):
    with pytest.raises(UserError, match="has been rounded"):
        embed([picture()], ids=ids)


def test_1_and_1_point_0_are_one_class_whatever_else_the_column_holds():
    catalog = pl.DataFrame({"id": list("abcde"), "label": ["1.0", "1.0", "1", "1.5", "x"]})
    info = skyembed.open(skyembed.import_vectors(cloud(5), catalog=catalog)).info()
    assert info["labels"] == {"1": 3, "1.5": 1, "x": 1}


def test_two_numbered_columns_are_a_vector_and_the_others_keep_their_masks():
    table = astropy_table()
    table["feat_0"] = [1.0, 2, 3]
    table["feat_1"] = [4.0, 5, 6]
    table.write("v.parquet")
    store = skyembed.open(skyembed.import_vectors("v.parquet"))
    assert store.embeddings(columns="embedding")[1].tolist() == [[1, 4], [2, 5], [3, 6]]
    assert_is_expected(store.objects())


@pytest.mark.parametrize("suffix", ["fits", "vot", "ecsv", "csv", "parquet"])
def test_integers_of_every_type_come_back(suffix):
    types = [pl.Int8, pl.UInt8, pl.Int16, pl.UInt16, pl.UInt32, pl.UInt64]
    table = pl.DataFrame({"id": ["a", "b"]}).with_columns(
        *(pl.Series(f"whole_{dtype}", [0, 100], dtype) for dtype in types),
        *(pl.Series(f"holed_{dtype}", [None, 100], dtype) for dtype in types),
    )
    back = read(write_table(table, f"t.{suffix}"))
    assert back.rows() == table.rows()
    assert all(dtype.is_integer() for dtype in back.drop("id").dtypes)


@pytest.mark.parametrize("suffix", ["fits", "vot", "ecsv", "csv"])
def test_unusual_types_can_be_written(suffix):
    table = pl.DataFrame(
        {
            "id": ["a"],
            "huge": pl.Series([2**64 - 1], dtype=pl.UInt64),
            "flags": pl.Series([[1, -1]], dtype=pl.Array(pl.Int8, 2)),
            "matrix": [[[1, 2], [3]]],
            "day": [datetime.date(2024, 2, 1)],
        }
    )
    back = read(write_table(table, f"t.{suffix}"))
    assert back.select("huge", "matrix", "day").rows() == [(str(2**64 - 1), "[[1, 2], [3]]", "2024-02-01")]


def test_names_too_long_for_fits_are_cut_and_stay_distinct():
    names = ["x" * 69, "x" * 70]
    catalog = read_catalog(
        write_table(pl.DataFrame({"id": ["a"], names[0]: 1, names[1]: 2}), "t.fits"), ColumnNames()
    )
    assert catalog.table.rows() == [("a", 1, 2)]
    assert [entry["description"].partition(":")[0] for entry in catalog.descriptions.values()][1:] == names


def test_the_widest_table_allowed():
    names = [f"c{number}" for number in range(4999)]
    Path("t.csv").write_text(
        ",".join(["id", *names]) + "".join(f"\n{name}" + ",1.5" * 4999 for name in "abcd")
    )
    assert read("t.csv").select("id", "c4998").rows() == [(name, 1.5) for name in "abcd"]


@pytest.mark.parametrize("suffix", ["fits", "ecsv", "vot"])
@pytest.mark.parametrize("rows", [0, 7])
def test_a_table_written_in_blocks_is_whole_wherever_its_long_text_and_gaps_are(suffix, rows, monkeypatch):
    monkeypatch.setattr("store.disk.astropy_writers._ROWS_PER_BLOCK", 2)
    columns = {
        "id": ["a", "b", "c", "d", "e", "the longest", "g"],
        "count": [1, 2, 3, None, 5, 6, 7],
        "z": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5, None],
    }
    path = write_table(pl.DataFrame(columns).head(rows), f"blocks.{suffix}")
    read = Table.read(str(path), **({"character_as_bytes": False} if suffix == "fits" else {}))
    assert {name: read[name].tolist() for name in read.colnames} == {
        name: values[:rows] for name, values in columns.items()
    }
