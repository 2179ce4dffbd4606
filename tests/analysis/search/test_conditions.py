import polars as pl
import pytest

from analysis.search.filters import evaluate_sql
from skyembed import UserError

TABLE = pl.DataFrame({"ra": [100, 160, 200], "dec": [1.0, 1.7, 2.5], "note": ["a < b", "it's)", None]})


def matches(where):
    return evaluate_sql(where, TABLE.columns, lambda names: TABLE).nonzero()[0].tolist()


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("1.5 < dec < 2", [1]),
        ("2>=dec>1", [1]),
        ("NOT 1.5 < dec < 2", [0, 2]),
        ("0 < dec < 2 and (150 < ra <= 200 or note = 'x')", [1]),
        ("-1e-3 < abs(dec - 2) < 0.4 < ra", [1]),
        ("dec between 1.5 and 3 and ra < 170", [1]),
        ("note = 'a < b' or note = 'it''s)'", [0, 1]),
        ("(ra > 150) & (dec < 2)", [1]),
        ("ra in (100, 200) and note is not null", [0]),
        ("dec < 3/2", [0]),
        ("ra / 100 > 1.5", [1, 2]),
    ],
)
def test_a_condition_means_what_it_seems_to(where, rows):
    assert matches(where) == rows


@pytest.mark.parametrize(
    "where",
    [
        "ra > 150 rejected",
        "ra > 150 dec < 2",
        "ra > 150, dec < 2",
        "ra > 150; dec < 2",
        "ra > 150 & dec > 2",
        "ra > 150) or (dec < 2",
        "(ra > 150",
        "ra > 150 -- and dec < 2",
        "ra > 150 as x",
        "ra > 150deg",
        "dec < 1,5",
        "1 < dec > 2",
        "ra = dec = 1",
        "1 < dec <",
        "",
        "(" * 1000,
    ],
)
def test_what_is_not_wholly_understood_is_refused(where):
    with pytest.raises(UserError, match="--where"):
        matches(where)


def test_small_integers_do_not_wrap_around():
    table = pl.DataFrame({"n": pl.Series([2], dtype=pl.UInt8)})
    assert evaluate_sql("n - 3 < 0 and n * 200 > 300", ["n"], lambda names: table).all()
