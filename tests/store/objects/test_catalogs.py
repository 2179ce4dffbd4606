import gzip
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from store.disk.tables import write_table
from store.messages.errors import UserError
from store.objects.catalogs.catalog import position_names, read_catalog
from store.objects.catalogs.columns import ColumnNames

CLEAN = "id,ra,dec,label,z\n007,150.25,-0.5,spiral,0.125\n72_0,10.5,2.25,,1.5\n"
EXPECTED = [("007", 150.25, -0.5, "spiral", 0.125), ("72_0", 10.5, 2.25, None, 1.5)]
FORMATS = ["csv", "parquet", "fits", "ecsv", "vot"]

AS_SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "comments": "# made by hand, id and ra\n# ra: degrees\n" + CLEAN + "# the end\n",
    "title": "Lens name list\nVersion 2, by ra,,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "capitals and spaces": CLEAN.replace("id,ra,dec,label", "ID, RA (deg), Dec (deg), Label").replace(
        "l,0", "l ,0"
    ),
    "commented header": "# " + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "two files joined": CLEAN.replace("\n72", "\nid,ra,dec,label,z\n72"),
    "spaces": '#  id  ra  dec  label  z\n 007  150.25 -0.5 spiral 0.125\n72_0  10.5  2.25  ""  1.5 \n',
    "sexagesimal": CLEAN.replace("150.25,-0.5", "10:01:00,-00:30:00").replace(
        "10.5,2.25", "00h42m00s,+02d15m00s"
    ),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "a total": CLEAN + "Total,160.75,1.75,,1.625\n",
    "units that are all dashes": CLEAN.replace("z\n", "z\n,-,-,,-\n"),
    "numbered columns": CLEAN.replace("z\n", "z\n(1),(2),(3),(4),(5)\n"),
    "types": CLEAN.replace("z\n", "z\nstring,float,float,string,double\n"),
    "units in words": CLEAN.replace("z\n", "z\nID,decimal degrees,decimal degrees,,\n"),
    "a short total": CLEAN + "TOTAL: 2\n",
    "a row of units": CLEAN.replace("z\n", "z\n,(deg),[degrees],,-\n"),
    "hours, in a commented row": CLEAN.replace("z\n", "z\n#,h,deg,,\n")
    .replace("150.25", "10.016666666667")
    .replace("10.5,", "0.7,"),
    "hours, in the name": CLEAN.replace("ra,", '"RA (J2000, hours)",')
    .replace("150.25", "10.016666666667")
    .replace("10.5,", "0.7,"),
    "ids that a spreadsheet keeps as text": CLEAN.replace("007", '="007"'),
    "TOPCAT's text": "+--+--+\n| id | ra | dec | label | z |\n+--+--+\n"
    "| 007 | 150.25 | -0.5 | spiral | 0.125 |\n"
    "| 72_0 | 10.5 | 2.25 |  | 1.5 |\n+--+--+\n",
    "LaTeX": "\\begin{tabular}{ccccc}\nid & ra & dec & label & z \\\\\n"
    "007 & 150.25 & -0.5 & spiral & 0.125 \\\\\n"
    "72_0 & 10.5 & 2.25 &  & 1.5 \\\\\n\\end{tabular}\n",
    "VizieR": CLEAN.replace("ra,dec", "_RAJ2000,_DEJ2000").replace(
        "z\n", "z\n ,deg,deg, , \n---,---,---,---,---\n"
    ),
}


def read(text, **wanted):
    Path("c.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_catalog("c.csv", ColumnNames(**wanted)).table


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_catalogue_as_people_save_it_reads_like_a_clean_one(form):
    table = read(AS_SAVED[form])
    assert table.select("id", "ra", "dec", "label", "z").rows() == [pytest.approx(row) for row in EXPECTED]
    assert table.width == 5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + "a,1,2,b,3,extra\n", r"Line 4 of c.csv has 6 value"),
        (CLEAN + "2 rows selected\n", r"Line 4 of c.csv has 1 value"),
        (CLEAN + 'a,1,2,"b,3\nc,1,2,d,3\n', r"Line 4 of c.csv has a stray quote"),
        (CLEAN + 'a,1,2,"b,3\nc,1,2,d",3\n', r"Line 4 of c.csv opens a quotation"),
        (CLEAN + "a,east,2,b,3\n", r'Line 4 of c.csv has "east" in ra'),
        (CLEAN + "a,1,-999,b,3\n", r'"-999" in dec'),
        (CLEAN + "a,25:00:00,2,b,3\n", r"not a position"),
        (CLEAN + "a,1,,b,3\n", r"half a position"),
        (CLEAN + "5.8774E+17,1,2,b,3\n", r"long id that has been rounded"),
        (CLEAN.replace("dec", "y"), r"--dec-column"),
        (CLEAN.replace("z\n", "ra\n"), r"more than one column called ra"),
        ("a,b\n1,2\n", r"No line of c.csv names a column"),
        ("id,ra,dec\n", r"no rows"),
        ("\n\n", r"is empty"),
        (bytes(range(256)), r"not a table in a format"),
        (CLEAN.replace("ra,dec", "RA (B1950),Dec (B1950)"), r"equinox of 1950"),
        (CLEAN.replace("z\n", "z\n,km,deg,,\n"), r"is in km, which is not an angle"),
        (CLEAN.replace("z\n", "z\n,h:m:s,deg,,\n"), r"Line 3 .* said to be sexagesimal"),
    ],
)
def test_what_cannot_be_read_is_named(text, words):
    with pytest.raises(UserError, match=words):
        read(text)


def test_a_missing_column_lists_the_others():
    with pytest.raises(UserError, match=r'no column "objid". It has: id, ra, dec, label, z.*--id-column'):
        read(CLEAN, id="objid")


def test_other_columns_keep_their_values():
    table = read("id;zeros;long;count;unclear;state\na;007;99999999999999999999;3;1,234;x\nb;010;1;NA;5;y\n")
    assert table.row(0) == ("a", "007", "99999999999999999999", 3, "1,234", "x")
    assert (table["count"][1], table.columns[-1]) == (None, "state_catalog")


@pytest.mark.parametrize(
    ("fraction", "count"), [("0.5", "1,200"), ("0,5", "1.200"), ("0,5", "1 200"), ("0.5", "1\u00a0200")]
)
def test_thousands_are_told_from_decimals_by_the_rest_of_the_table(fraction, count):
    assert read(f"id;z;e;count\na;{fraction};{fraction};{count}\n").rows() == [("a", 0.5, 0.5, 1200)]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_list_of_references_does_not_make_thousands_of_magnitudes(separator):
    text = 'id|mag|refs\na|17.123|"1,2"\nb|18.456|3\n'.replace("|", separator)
    assert read(text)["mag"].to_list() == [17.123, 18.456]


def test_gzip_and_units_are_followed():
    Path("c.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert read_catalog("c.csv.gz", ColumnNames()).table["id"].to_list() == ["007", "72_0"]
    radians = Table({"coord_ra": [np.pi], "coord_dec": [-np.pi / 4]}, units=["rad", "rad"])
    assert read_catalog(radians, ColumnNames()).table.select("ra", "dec").row(0) == pytest.approx((180, -45))


def test_sexagesimal_and_position_names_agree_with_astropy():
    rng = np.random.default_rng(0)
    sky = SkyCoord(rng.uniform(0, 360, 50), np.r_[rng.uniform(-90, 90, 48), -0.2, 0.2], unit="deg")
    texts = {
        "ra": sky.ra.to_string("hour", sep=" ", precision=7),
        "dec": sky.dec.to_string(sep=":", precision=7),
    }
    table = read_catalog(pl.DataFrame(texts), ColumnNames()).table
    np.testing.assert_allclose([table["ra"], table["dec"]], [sky.ra.deg, sky.dec.deg], atol=1e-7)
    ra = sky.ra.to_string("hour", sep="", precision=7, pad=True)
    dec = sky.dec.to_string(sep="", precision=7, pad=True, alwayssign=True)
    assert position_names(table).to_list() == [f"J{a[:9]}{d[:9]}" for a, d in zip(ra, dec, strict=True)]


@pytest.mark.parametrize("suffix", FORMATS)
def test_ids_survive_every_format(suffix):
    ids = ["587739505552785605", "72_0", "007", "=1+1", "-5", "#3", "été, 2", "'=x"]
    table = pl.DataFrame({"id": ids, "ra": 1.5, "dec": -2.5, "n": [None, *range(7)]})
    back = read_catalog(write_table(table, f"t.{suffix}"), ColumnNames()).table
    assert back.select(table.columns).rows() == table.rows()


def test_a_spreadsheet_sees_text_as_text_and_numbers_as_numbers():
    write_table(pl.DataFrame({"id": ["=cmd()", "@a", "-5"], "dec": [-1.5, -2.0, 3.0]}), "t.csv")
    assert Path("t.csv").read_text().splitlines()[1:] == ["'=cmd(),-1.5", "'@a,-2.0", "-5,3.0"]


@given(st.lists(st.text("a0#=+-'\",; é", min_size=1).map(str.strip).filter(bool), min_size=1, unique=True))
def test_any_id_comes_back_from_csv(ids):
    with tempfile.TemporaryDirectory() as folder:
        path = write_table(pl.DataFrame({"id": ids, "n": 1}), Path(folder, "t.csv"))
        assert read_catalog(path, ColumnNames()).table["id"].to_list() == ids


@pytest.mark.parametrize(
    ("name", "rows"), [("gaia.ecsv", 5), ("desi_lens_candidates.csv", 5104), ("irsa_votable.xml", 7)]
)
def test_archives_own_catalogues(real_data, name, rows):
    table = read_catalog(real_data / "fits" / f"cat_{name}", ColumnNames()).table
    assert len(table.drop_nulls(["id", "ra", "dec"])) == rows
    for suffix in FORMATS:
        assert read_catalog(write_table(table, f"t.{suffix}"), ColumnNames()).table["id"].equals(table["id"])


@pytest.mark.parametrize("above", ["# id,ra,dec", "Lens list: name, ra, dec", "Name,,"])
def test_a_title_that_names_columns_does_not_beat_the_header(above):
    assert read(f"{above}\nid,grade,z\na,B,0.5\n").rows() == [("a", "B", 0.5)]


@pytest.mark.parametrize("text", ["id,label\na,x\n---\nb,y\n", "id,label\na,x\nid,label,ra,dec\nc,x,1,2\n"])
def test_rows_are_not_mistaken_for_units_or_titles(text):
    with pytest.raises(UserError, match="Line 3"):
        read(text)


def test_missing_flags_and_integers_stay_missing_in_fits():
    table = pl.DataFrame({"id": list("abc"), "flag": [True, None, False], "n": [999999, None, 1]})
    assert read_catalog(write_table(table, "t.fits"), ColumnNames()).table.rows() == table.rows()
